"""`--dry-run`: a plan's time and disk, scaled up from a rehearsal on a few of its photos."""

import logging
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

from rich import filesize

from caption.data import CaptionFiles
from caption.metrics.evaluation import Evaluator, Results
from caption.saving.architectures import ARCHITECTURES
from caption.training.markdown import escape_markdown
from caption.training.presets import choose_preset
from caption.training.run_folder import EPOCH_SETTINGS, RunFolder
from caption.training.sentences import read_sentences
from caption.training.settings import Settings
from extract.store.store import FeatureStore
from multiview_core.files.atomic import json_bytes
from multiview_core.speed.hardware import Hardware
from pipelines.experiment.rows import Row
from pipelines.experiment.runner import Experiment
from pipelines.experiment.stores import Stores
from pipelines.jobs.steps import Steps, StoredModel
from pipelines.jobs.training import TrainingOptions

log = logging.getLogger(__name__)

FEWEST_PHOTOS, MOST_PHOTOS = 16, 1024
LONG_ENOUGH = 4.0
"""The seconds of extraction from which its rate can be told."""
TRAINED_PHOTOS = 256


@dataclass(frozen=True)
class Cost:
    what: str
    seconds: float
    bytes: float = 0


def estimate(experiment: Experiment) -> list[Cost]:
    """Return the cost of each part of the plan, whether or not it is done. `out` stays as it is."""
    log.info("Rehearsing the plan on a few photos, in a temporary folder.")
    with tempfile.TemporaryDirectory() as folder, _only_errors_logged():
        rehearsal = _Rehearsal(experiment, Path(folder))
        costs = [rehearsal.extract()] if experiment.plan.images else []
        costs += map(rehearsal.run_row, experiment.plan.needed_rows)
        return [*costs, rehearsal.score()]


def describe(costs: Sequence[Cost]) -> str:
    total = Cost("Total", sum(cost.seconds for cost in costs), sum(cost.bytes for cost in costs))
    rows = [("Estimate", "Time", "Disk"), ("---",) * 3]
    for cost in (*costs, total):
        disk = filesize.decimal(int(cost.bytes))
        rows.append((escape_markdown(cost.what), _duration(cost.seconds), disk))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


class _Rehearsal:
    def __init__(self, experiment: Experiment, folder: Path) -> None:
        self.plan, self.steps, self.folder = experiment.plan, experiment.steps, folder
        self.stores = Stores(self.plan, folder, self.steps)
        self.keys = self.stores.keys()
        self.references = self.steps.captions.read(self.keys)
        matched = self.references.match(self.keys, report=False)
        self.training, self.validation, self.scored = (
            {key: matched[key].captions for key in self.references.split(matched, split)}
            for split in ("train", "val", str(self.steps.captions.split))
        )
        self.models: dict[Row, list[StoredModel]] = {}

    def extract(self) -> Cost:
        """Extract ever more photos, until their time stands out from that of loading the views."""
        total, wanted = len(self.keys), FEWEST_PHOTOS

        def extract_sample() -> float:
            return _timed(lambda: self.stores.extract(shard=f"0/{max(1, total // wanted)}"))

        extract_sample()  # it downloads and imports, which the later ones need not
        loading, seconds = extract_sample(), 0.0  # nothing is left to extract
        while not seconds or (seconds < LONG_ENOUGH and wanted < min(total, MOST_PHOTOS)):
            wanted *= 4 if seconds else 1
            self.stores = replace(self.stores, out=self.folder / str(wanted))
            seconds = max(extract_sample() - loading, 1e-3)
        scale = total / len(self._sample())
        size = scale * _folder_size(self.stores.out)
        return Cost(f"Extracting {total:,} photos", loading + scale * seconds, size)

    def run_row(self, row: Row) -> Cost:
        """Train two epochs of each phase, of which the second is free of warming up. Caption."""
        steps, photos = self._sample_steps()
        features = self.stores.path(row.need.box_source)
        run = self.folder / f"row-{len(self.models)}"
        self.models[row] = [model for member in row.members for model in self.models[member]]
        self.models[row] = self.models[row] or [StoredModel(row.model or run, features)]
        seconds, epochs = self._train(row, steps, photos) if row.training else (0.0, 0)
        val_steps = replace(steps, captions=replace(steps.captions, split="val"))
        out = run.with_suffix(".jsonl")
        starting = _timed(lambda: val_steps.caption(self.models[row], out.with_suffix(".json")))
        per_photo = max(_timed(lambda: steps.caption(self.models[row], out)) - starting, 0) / photos
        tables = max(len(self.plan.phases), 1) * (row in self.plan.rows)
        seconds += tables * starting
        seconds += per_photo * (epochs * len(self.validation) + tables * len(self.scored))
        seconds *= len(self.plan.seeds)
        for submission in self.plan.submissions:
            if submission.row is row:
                seconds += per_photo * len(submission.captions.select(self.keys)[0])
        size = _folder_size(run) + out.stat().st_size / photos * len(self.scored) * tables
        return Cost(row.name, seconds, size * len(self.plan.seeds))

    def score(self) -> Cost:
        """Time one system's scores and differences, on as many images as the table has."""
        results: Results = {key: texts[0] for key, texts in self.scored.items()}

        def score() -> None:
            [evaluation] = Evaluator(self.plan.metrics, self.references).evaluate(results)
            evaluation.difference_from(evaluation)

        systems = len(self.plan.rows) * max(len(self.plan.phases), 1) * len(self.plan.seeds)
        return Cost("Scoring", systems * _timed(score))

    def _train(self, row: Row, steps: Steps, photos: int) -> tuple[float, int]:
        """Return the seconds of a whole run without its validations, and the number of those."""
        run, features = self.models[row][0]
        options = row.options(0, self.models[row.parent][0].folder if row.parent else None)
        chosen = options.chosen()
        preset = chosen.pop("preset") or self._default_preset(options)
        full = Settings.over(
            preset, {key: chosen[key] for key in chosen.keys() & EPOCH_SETTINGS.values()}
        )
        epochs = {phase: full.flat()[name] for phase, name in EPOCH_SETTINGS.items()}
        short = {name: min(epochs[phase], 2) for phase, name in EPOCH_SETTINGS.items()}
        chosen |= short | {"min_count": 1}
        brief = replace(options, config=preset, settings=chosen, text=())
        seconds = _timed(lambda: steps.train(features, run, brief))
        history = RunFolder(run).read_metrics()
        seconds -= sum(line["seconds"] for line in history)
        examples = len(self.training) + len(read_sentences(options.text))
        for phase, last in {line["phase"]: line for line in history}.items():
            seconds += epochs.get(phase, 0) * last["seconds"] * examples / photos
        return seconds, sum(epochs.values()) + 2 * bool(options.init)

    def _default_preset(self, options: TrainingOptions) -> str:
        """Return the preset that the whole of the training photos would get."""
        if options.init:
            return "finetune"
        on_gpu = Hardware.choose(self.steps.device, self.steps.precision).device.type == "cuda"
        return choose_preset(ARCHITECTURES[options.check()](), len(self.training), on_gpu)[0]

    def _sample(self) -> list[str]:
        """Return the photos that every row can read."""
        needs = [row.need for row in self.plan.needed_rows if row.need.views]
        each = (FeatureStore(self.stores.path(need.box_source)).keys(need.views) for need in needs)
        return sorted(set.intersection(*map(set, each)))

    def _sample_steps(self) -> tuple[Steps, int]:
        """Return steps on the sample, with the captions of any training photos, and its size."""
        validated, *trained = self._sample()[: TRAINED_PHOTOS + 1]
        splits = {validated: "val"} | dict.fromkeys(trained, "train")
        lines = (
            json_bytes({"image": key, "caption": text, "split": split})
            for (key, split), texts in zip(splits.items(), cycle(self.training.values()))
            for text in texts
        )
        (path := self.folder / "captions.jsonl").write_bytes(b"".join(lines))
        return replace(self.steps, captions=CaptionFiles.of(path, split="train")), len(trained)


@contextmanager
def _only_errors_logged() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def _folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
