"""The tables: scores and costs, differences between rows, and what each view contributes."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.quality import cost
from benchmarks.quality.experiment import Experiment
from benchmarks.quality.perplexity import perplexity
from benchmarks.quality.studies import STUDIES, Study
from benchmarks.shuffled_features import write_shuffled
from caption.metrics import METRICS, measure
from caption.metrics.statistics import Difference
from caption.text.scoring import tokenize
from multiview_core.files.atomic import write_json
from multiview_core.files.text import parse_json, read_json
from pipelines import FeatureStore, evaluate

COMPARED = "BLEU-4", "CIDEr"
DANGLING = {"a", "an", "the", "of", "with", "in", "on", "and", "at", "to", "his", "her", "its"}
"""Words that no caption should end on."""


def table(experiment: Experiment, split: str, only: str | None = None) -> str:
    chosen = [STUDIES[only]] if only else STUDIES.values()
    return "\n\n".join(_tables(experiment, study(experiment), split) for study in chosen)


def _tables(experiment: Experiment, study: Study, split: str) -> str:
    references = {
        key: list(map(tokenize, texts)) for key, texts in experiment.references(split).items()
    }
    rows, statistics = [], {}
    for name, models in study.systems.items():
        results = experiment.captions(models, split)
        lines = (parse_json(line, str(results)) for line in results.read_text().splitlines())
        words = {line["image"]: tokenize(line["caption"]) for line in lines}
        statistics[name] = measure(
            [words[key] for key in references], list(references.values()), COMPARED
        )
        scores = _kept(results.with_suffix(".scores"), evaluate, results, experiment.data)
        dangling = sum(caption[-1] in DANGLING for caption in words.values()) / len(words)
        surprise = _kept(results.with_suffix(".perplexity"), perplexity, experiment, models, split)
        figures = [*(scores[metric] for metric in METRICS), surprise, experiment.dev_cider(models)]
        rows.append([name, *figures, f"{dangling:.1%}", *_costs(experiment, models)])
    gaps = [
        [f"{ours} − {theirs}"]
        + [str(Difference.between(statistics[ours][it], statistics[theirs][it])) for it in COMPARED]
        for ours, theirs in study.pairs
    ]
    costs = "Parameters, millions", "GFLOPs", "Training, ms per image"
    return "\n\n".join(
        [
            markdown([split, *METRICS, "Perplexity", "Dev CIDEr", "Bad endings", *costs], rows),
            f"The ensemble is {', '.join(model.name for model in study.systems['ensemble'])}.",
            markdown(["Difference", *COMPARED], gaps),
            markdown(["Dev CIDEr", "Swapped view", "Own", "Swapped"], _reliance(experiment, study)),
        ]
    )


def _costs(experiment: Experiment, models: Sequence[Path]) -> list[float | str]:
    def costs(model: Path) -> list[float]:
        size = cost.size(experiment, model)
        return [*size.values(), cost.milliseconds_per_image(experiment, model)]

    each = [_kept(experiment.work / "results" / f"{m.name}.costs", costs, m) for m in models]
    parameters, gflops, milliseconds = map(sum, zip(*each, strict=True))
    return [parameters, f"{gflops:.2f}", milliseconds if len(models) == 1 else ""]


def _reliance(experiment: Experiment, study: Study) -> Iterable[list[Any]]:
    store, keys = FeatureStore(experiment.features), list(experiment.references("val"))
    for row, view in study.swaps:
        swapped = experiment.work / f"swapped-{store.views.index(view)}"
        if not swapped.exists():
            write_shuffled(store, keys, partial := swapped.with_suffix(".partial"), [view])
            partial.rename(swapped)
        models = study.systems[row]
        yield [row, view, *(experiment.dev_cider(models, it) for it in (None, swapped))]


def _kept(path: Path, compute: Callable[..., Any], *arguments: Any) -> Any:
    if not path.exists():
        write_json(path, compute(*arguments))
    return read_json(path)


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[f"{it:.1f}" if isinstance(it, float) else it for it in row] for row in rows]
    first, *others = (f"| {' | '.join(row)} |" for row in (header, *cells))
    return "\n".join([first, "|---" * len(header) + "|", *others])
