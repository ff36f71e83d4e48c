"""The tables: scores and costs, differences between rows, and what each view contributes."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.quality import cost
from benchmarks.quality.bootstrap import ImageStatistics, difference
from benchmarks.quality.experiment import DINO, PIXELS, RECURRENT, ROWS, Experiment
from benchmarks.quality.perplexity import perplexity
from benchmarks.shuffled_features import write_shuffled
from caption.metrics import METRICS
from caption.tokenizer import tokenize
from extract.store.files import write_json
from extract.store.text import parse_json, read_json
from pipelines import FeatureStore, evaluate

DANGLING = {"a", "an", "the", "of", "with", "in", "on", "and", "at", "to", "his", "her", "its"}
"""Words that no caption should end on."""
ENSEMBLE_SIZES = (2, 3, 4)

Systems = dict[str, list[Path]]
"""Each row's model, or its ensemble's members."""


def table(experiment: Experiment, split: str) -> str:
    systems, pairs = _systems(experiment)
    references = {
        key: list(map(tokenize, texts)) for key, texts in experiment.references(split).items()
    }
    rows, statistics = [], {}
    for name, models in systems.items():
        results = experiment.captions(models, split)
        lines = (parse_json(line, str(results)) for line in results.read_text().splitlines())
        words = {line["image"]: tokenize(line["caption"]) for line in lines}
        statistics[name] = ImageStatistics.of(
            [words[key] for key in references], list(references.values())
        )
        scores = _kept(results.with_suffix(".scores"), evaluate, results, experiment.data)
        dangling = sum(caption[-1] in DANGLING for caption in words.values()) / len(words)
        surprise = _kept(results.with_suffix(".perplexity"), perplexity, experiment, models, split)
        figures = [*(scores[metric] for metric in METRICS), surprise, experiment.dev_cider(models)]
        rows.append([name, *figures, f"{dangling:.1%}", *_costs(experiment, models)])
    gaps = [
        [f"{ours} − {theirs}"]
        + [
            "{:+.1f} ({:+.1f} to {:+.1f})".format(*gap)
            for gap in difference(statistics[ours], statistics[theirs]).values()
        ]
        for ours, theirs in pairs
    ]
    costs = "Parameters, millions", "GFLOPs", "Training, ms per image"
    return "\n\n".join(
        [
            _markdown([split, *METRICS, "Perplexity", "Dev CIDEr", "Bad endings", *costs], rows),
            f"The ensemble is {', '.join(model.name for model in systems['ensemble'])}.",
            _markdown(["Difference", "BLEU-4", "CIDEr"], gaps),
            _markdown(
                ["Dev CIDEr", "Swapped view", "Own", "Swapped"], _reliance(experiment, systems)
            ),
        ]
    )


def _systems(experiment: Experiment) -> tuple[Systems, list[tuple[str, str]]]:
    """The rows, with every choice made on dev, and the pairs of them to compare."""
    systems: Systems = {row: [experiment.cross_entropy(row)] for row in ROWS}
    best, *others = ranked = sorted(ROWS, key=lambda row: -experiment.dev_cider(systems[row]))
    alone = next(row for row in ranked if len(ROWS[row][0]) == 1)
    tuned = f"{best}, self-critical"
    systems[tuned] = [experiment.self_critical(best)]
    members = [*systems[tuned], *(systems[row][0] for row in others)]
    systems["ensemble"] = max((members[:n] for n in ENSEMBLE_SIZES), key=experiment.dev_cider)
    systems["starter"] = [experiment.starter()]
    pairs = [(row, alone) for row in ROWS if row != alone]
    pairs += [("umv-2", "amv-2"), (tuned, best), ("ensemble", tuned)]
    systems |= {row: [experiment.recurrent(row)] for row in RECURRENT}
    systems[mixed := f"ric-daf + {DINO}"] = systems["ric-daf"] + systems[DINO]
    pairs += [(row, "ric-plain") for row in ("ric-stl", "ric-daf", "ric-vae-grid")]
    return systems, [*pairs, ("ric-daf", DINO), (mixed, DINO)]


def _costs(experiment: Experiment, models: Sequence[Path]) -> list[float | str]:
    def measure(model: Path) -> list[float]:
        size = cost.size(experiment, model)
        return [*size.values(), cost.milliseconds_per_image(experiment, model)]

    each = [_kept(experiment.work / "results" / f"{m.name}.costs", measure, m) for m in models]
    parameters, gflops, milliseconds = map(sum, zip(*each, strict=True))
    return [parameters, f"{gflops:.2f}", milliseconds if len(models) == 1 else ""]


def _reliance(experiment: Experiment, systems: Systems) -> Iterable[list[Any]]:
    """Each model of several views, and that of pixels, when a view's features are another
    image's."""
    store, keys = FeatureStore(experiment.features), list(experiment.references("val"))
    cases = [(row, view) for row, (views, _) in ROWS.items() if len(views) > 1 for view in views]
    for row, view in [*cases, ("ric-vae", PIXELS)]:
        swapped = experiment.work / f"swapped-{store.views.index(view)}"
        if not swapped.exists():
            write_shuffled(store, keys, partial := swapped.with_suffix(".partial"), [view])
            partial.rename(swapped)
        yield [row, view, *(experiment.dev_cider(systems[row], it) for it in (None, swapped))]


def _kept(path: Path, measure: Callable[..., Any], *arguments: Any) -> Any:
    if not path.exists():
        write_json(path, measure(*arguments))
    return read_json(path)


def _markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[f"{it:.1f}" if isinstance(it, float) else it for it in row] for row in rows]
    first, *others = (f"| {' | '.join(row)} |" for row in (header, *cells))
    return "\n".join([first, "|---" * len(header) + "|", *others])
