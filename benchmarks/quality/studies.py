"""Which models each table holds and compares. Every choice is made on dev."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.quality.experiment import PIXELS, RECURRENT, ROWS, Experiment

ENSEMBLE_SIZES = (2, 3, 4)


@dataclass(frozen=True)
class Study:
    systems: dict[str, list[Path]]
    """Each row's model, or its ensemble's members."""
    pairs: list[tuple[str, str]]
    """The rows to compare."""
    swaps: list[tuple[str, str]]
    """A row, and a view whose features it gets from another image."""


def views(experiment: Experiment) -> Study:
    systems = {row: [experiment.cross_entropy(row)] for row in ROWS}
    best, *others = ranked = sorted(ROWS, key=lambda row: -experiment.dev_cider(systems[row]))
    alone = next(row for row in ranked if len(ROWS[row][0]) == 1)
    tuned = f"{best}, self-critical"
    systems[tuned] = [experiment.self_critical(best)]
    members = [*systems[tuned], *(systems[row][0] for row in others)]
    systems["ensemble"] = max((members[:n] for n in ENSEMBLE_SIZES), key=experiment.dev_cider)
    systems["starter"] = [experiment.starter()]
    pairs = [(row, alone) for row in ROWS if row != alone]
    pairs += [("umv-2", "amv-2"), (tuned, best), ("ensemble", tuned)]
    swaps = [(row, view) for row, (names, _) in ROWS.items() if len(names) > 1 for view in names]
    return Study(systems, pairs, swaps)


def recurrent(experiment: Experiment) -> Study:
    systems = {row: [experiment.recurrent(row)] for row in RECURRENT}
    systems["starter"] = [experiment.bundled()]
    systems["ensemble"] = systems["ric-daf"] + systems["starter"]
    pairs = [(row, "ric-plain") for row in ("ric-stl", "ric-daf", "ric-vae-grid")]
    pairs += [("ensemble", "starter")]
    return Study(systems, pairs, [("ric-vae", PIXELS)])


STUDIES: dict[str, Callable[[Experiment], Study]] = {"views": views, "recurrent": recurrent}
