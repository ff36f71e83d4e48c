"""An experiment's table: scores that are pooled over seeds, and differences from the first row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from caption.metrics.evaluation import Evaluation
from caption.metrics.statistics import Difference, Statistic
from caption.training.markdown import escape_markdown

COMPARED = "BLEU-4", "CIDEr"
"""The metrics whose differences the Markdown shows. The JSON has those of all."""


@dataclass(frozen=True)
class TableRow:
    row: str
    phase: str | None
    folder: str
    seeds: Sequence[Evaluation]

    @property
    def name(self) -> str:
        return f"{self.row}, {self.phase.replace('_', '-')}" if self.phase else self.row

    @cached_property
    def pooled(self) -> dict[str, Statistic]:
        return {
            metric: Statistic.pooled([seed.statistics[metric] for seed in self.seeds])
            for metric in self.seeds[0].statistics
        }


@dataclass(frozen=True)
class Table:
    rows: Sequence[TableRow]
    differences: Sequence[dict[str, Difference]]
    """Each row's, from the first row of its phase. That first row has none."""
    split: str

    @classmethod
    def of(cls, rows: Sequence[TableRow], split: str) -> "Table":
        rows = sorted(rows, key=lambda row: row.phase or "")
        differences = []
        for row in rows:
            first = next(other for other in rows if other.phase == row.phase)
            metrics = () if row is first else row.pooled
            differences.append(
                {name: Difference.between(row.pooled[name], first.pooled[name]) for name in metrics}
            )
        return cls(rows, differences, split)

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": {
                row.name: {
                    "scores": {name: statistic.score for name, statistic in row.pooled.items()},
                    "differences": {name: asdict(gap) for name, gap in differences.items()},
                }
                for row, differences in zip(self.rows, self.differences, strict=True)
            }
        }

    def markdown(self) -> str:
        first = self.rows[0]
        metrics = list(first.pooled)
        compared = [name for name in metrics if name in COMPARED] or metrics
        by_seed = compared[-1:] if len(first.seeds) > 1 else []
        header = [
            f"The {len(first.seeds[0].captions):,} {self.split} images",
            *metrics,
            *(f"{name} of each seed" for name in by_seed),
            *(f"Difference in {name}" for name in compared),
            "Folder",
        ]
        lines = [header, ["---"] * len(header)]
        for row, differences in zip(self.rows, self.differences, strict=True):
            cells = [escape_markdown(row.name)]
            cells += [f"{statistic.score:.1f}" for statistic in row.pooled.values()]
            cells += [
                ", ".join(f"{seed.scores[name]:.1f}" for seed in row.seeds) for name in by_seed
            ]
            cells += [_shown(differences.get(name)) for name in compared]
            lines.append([*cells, row.folder])
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        baseline = "the first row of its phase" if first.phase else "the first row"
        return (
            f"{table}\n\nA difference is from {baseline}, and is bold if its 95% interval excludes "
            "0. The interval covers the choice of images, but not of seeds."
        )


def _shown(difference: Difference | None) -> str:
    if difference is None:
        return ""
    return f"**{difference}**" if difference.significant else str(difference)
