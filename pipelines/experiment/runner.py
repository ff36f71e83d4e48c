"""Running a plan: the work of `caption-experiment`.

OUT/features, features-amv-VIEW    the stores
OUT/runs/ROW-HASH/seed-N           a run, with its captions beside it as seed-N.SPLIT.jsonl
OUT/submissions                    files for a test server
OUT/table.json, table.md           the table, or table-val.json and table-val.md
"""

import logging
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from caption.training.run_folder import RunFolder
from multiview_core.errors import InputError
from multiview_core.files.atomic import exclusive, json_bytes
from multiview_core.files.guard import Guard
from multiview_core.files.keys import show_keys
from pipelines.experiment.plan import ExperimentPlan
from pipelines.experiment.rows import Row, plain_name
from pipelines.experiment.stores import Stores
from pipelines.experiment.table import Table, TableRow
from pipelines.jobs.evaluation import ScoringOptions
from pipelines.jobs.steps import Steps, StoredModel
from pipelines.jobs.training import check_precision

log = logging.getLogger(__name__)


class Experiment:
    """Several processes may share `out`. One that needs a run which another holds waits for it."""

    def __init__(self, plan: ExperimentPlan, out: Path, steps: Steps) -> None:
        self.plan, self.out, self.steps = plan, out, steps
        self.stores = Stores(plan, out, steps)
        split = steps.captions.split
        stem = "table" if split == "test" else f"table-{split}"
        self.table_files = out / f"{stem}.json", out / f"{stem}.md"
        self._trained: set[Path] = set()

    def check(self) -> None:
        """Refuse captions that lack a split, and files in the way, before any long work."""
        check_precision(self.steps.precision)
        keys = self.stores.keys()
        references = self.steps.captions.read(keys)
        references.split(references.match(keys, report=False), str(self.steps.captions.split))
        for submission in self.plan.submissions:
            selected, ids = submission.captions.select(keys)
            if unlisted := [key for key in selected if key not in ids]:
                raise InputError(
                    f"The submission {submission.name} would hold images that its captions give no "
                    f"id: {show_keys(unlisted)}. Name a split, or a list of images alone."
                )
        for path in self.table_files:
            Guard().check(path)

    def run(self) -> Table:
        """Train, caption and score every row and seed, from stores that are filled."""
        results: dict[tuple[Row, str | None], list[Path]] = {}
        phases: list[str | None] = [*self.plan.phases] or [None]
        for row in self.plan.rows:
            for seed in self.plan.seeds:
                for phase in phases:
                    if path := self._caption(row, seed, phase):
                        results.setdefault((row, phase), []).append(path)
        for submission in self.plan.submissions:
            models = self.models(submission.row, self.plan.seeds[0])
            with self._turn(out := self.out / "submissions" / submission.name):
                replace(self.steps, captions=submission.captions).caption(models, out)
        if not results:
            raise InputError(f"No row is trained in the phase {' or '.join(self.plan.phases)}.")
        files = [path for paths in results.values() for path in paths]
        scored = iter(self.steps.evaluate(files, ScoringOptions(self.plan.metrics)))
        rows = [
            TableRow(
                row.name, phase, f"runs/{self._row_folder(row).name}", [next(scored) for _ in paths]
            )
            for (row, phase), paths in results.items()
        ]
        return Table.of(rows, str(self.steps.captions.split))

    def save(self, table: Table) -> None:
        contents = json_bytes(table.to_json(), indent=2), f"{table.markdown()}\n".encode()
        for path, content in zip(self.table_files, contents, strict=True):
            self.steps.write(path, content)

    def models(self, row: Row, seed: int) -> list[StoredModel]:
        """Return the row's model, or its ensemble's, and train first what is unfinished."""
        if row.members:
            return [model for member in row.members for model in self.models(member, seed)]
        run, features = self._run_folder(row, seed), self.stores.path(row.need.box_source)
        if row.training and run not in self._trained:
            start = self.models(row.parent, seed)[0].folder if row.parent else None
            with self._turn(run):
                log.info("Training the row %r with seed %d, in %s.", row.name, seed, run)
                self.steps.train(features, run, row.options(seed, start))
            self._trained.add(run)
        return [StoredModel(row.model or run, features)]

    def _caption(self, row: Row, seed: int, phase: str | None) -> Path | None:
        """Return the row's results, or None if one of its runs has no such phase."""
        models = []
        for folder, features in self.models(row, seed):
            if phase and folder in self._trained:
                if not (best := RunFolder(folder).best_of_phase(phase)):
                    return None
                folder = best
            models.append(StoredModel(folder, features))
        run = self._run_folder(row, seed)
        name = ".".join(filter(None, (run.name, phase, self.steps.captions.split, "jsonl")))
        with self._turn(run):
            self.steps.caption(models, run.with_name(name))
        return run.with_name(name)

    def _run_folder(self, row: Row, seed: int) -> Path:
        return self._row_folder(row) / f"seed-{seed}"

    def _row_folder(self, row: Row) -> Path:
        """Return the row's folder, which an equal row of another name or plan may have begun."""
        runs = self.out / "runs"
        return min(
            runs.glob(f"*-{row.digest}"), default=runs / f"{plain_name(row.name)}-{row.digest}"
        )

    @staticmethod
    def _turn(path: Path) -> AbstractContextManager[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        busy = f"Waiting for another process, which is working on {path}."
        return exclusive(path.with_name(f".{path.name}.lock"), busy, wait=True)
