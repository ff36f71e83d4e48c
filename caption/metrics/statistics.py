"""Every metric as a formula of sums over images, and the paired bootstrap that this makes cheap.

Shapes: N images, C counts per image, R resamples.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES, RESAMPLES_AT_ONCE = 10_000, 100


@dataclass(frozen=True, eq=False)
class Statistic:
    """One metric of one system's captions."""

    counts: np.ndarray
    """[N, C]"""
    formula: Callable[[np.ndarray], np.ndarray]
    """It turns each row of summed counts, [..., C], into a score."""

    @classmethod
    def mean_of(cls, values: np.ndarray) -> "Statistic":
        counts = np.column_stack([values, np.ones(len(values))])
        return cls(counts, lambda sums: sums[..., 0] / sums[..., 1])

    @classmethod
    def pooled(cls, runs: Sequence["Statistic"]) -> "Statistic":
        """Join runs on the same images, such as seeds. A resample draws an image from all runs."""
        return cls(np.sum([run.counts for run in runs], axis=0), runs[0].formula)

    @property
    def score(self) -> float:
        return float(self.formula(self.counts.sum(axis=0)))

    @property
    def per_image(self) -> np.ndarray:
        return self.formula(self.counts)


@dataclass(frozen=True)
class Difference:
    """One score less another, and the ends of its 95% interval."""

    difference: float
    low: float
    high: float

    @classmethod
    def between(cls, ours: Statistic, theirs: Statistic) -> "Difference":
        """Score both systems on the same resamples of their images (Koehn, 2004)."""
        gaps = [
            ours.formula(draws @ ours.counts) - theirs.formula(draws @ theirs.counts)
            for draws in _resamples(len(ours.counts))
        ]
        return cls(ours.score - theirs.score, *np.percentile(gaps, [2.5, 97.5]).tolist())

    @property
    def significant(self) -> bool:
        """Whether the interval excludes 0 once rounded, as two BLEUs of 0 differ by smoothing."""
        return round(self.low, 1) > 0 or round(self.high, 1) < 0

    def __str__(self) -> str:
        return f"{self.difference:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def _resamples(images: int) -> Iterator[np.ndarray]:
    """Yield [R, N] in parts: how often each resample has drawn each image."""
    generator = np.random.default_rng(0)
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        drawn = generator.integers(images, size=(RESAMPLES_AT_ONCE, images))
        yield np.array([np.bincount(row, minlength=images) for row in drawn], float)
