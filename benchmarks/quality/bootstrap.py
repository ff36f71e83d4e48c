"""Paired bootstrap intervals for the difference between two systems' scores on the same images.

Shapes: N images, R resamples.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

from caption.metrics import image_scores

RESAMPLES = 10_000

Words = Sequence[str]


@dataclass(frozen=True, eq=False)
class ImageStatistics:
    """What corpus scores are sums of."""

    columns: np.ndarray
    """[N, 11]: CIDEr, the two lengths, matched 1- to 4-grams, and proposed ones."""

    @classmethod
    def of(
        cls, candidates: Sequence[Words], references: Sequence[Sequence[Words]]
    ) -> "ImageStatistics":
        counts = []
        for words, image in zip(candidates, references, strict=True):
            found = cook_test(" ".join(words), cook_refs(map(" ".join, image)), "closest")
            counts.append([found["testlen"], found["reflen"], *found["correct"], *found["guess"]])
        return cls(np.column_stack([image_scores(candidates, references), counts]))

    def scores(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """[R] each, for `draws` [R, N] of how often each image counts. CIDEr keeps the document
        frequencies of the whole split."""
        sums = draws @ self.columns
        brevity = np.exp(np.minimum(0, 1 - sums[:, 2] / sums[:, 1]))
        precision = (sums[:, 3:7] / sums[:, 7:]).prod(axis=1) ** 0.25
        return {"BLEU-4": 100 * brevity * precision, "CIDEr": sums[:, 0] / draws.sum(axis=1)}


def difference(
    ours: ImageStatistics, theirs: ImageStatistics
) -> dict[str, tuple[float, float, float]]:
    """For each metric, `ours` minus `theirs`, and the ends of its 95% interval."""
    images = len(ours.columns)
    resampled = np.random.default_rng(0).multinomial(images, [1 / images] * images, RESAMPLES)
    draws = np.vstack([np.ones(images), resampled])
    first, second = ours.scores(draws), theirs.scores(draws)
    gaps = {name: first[name] - second[name] for name in first}
    return {
        name: (float(gap[0]), *np.percentile(gap[1:], [2.5, 97.5]).tolist())
        for name, gap in gaps.items()
    }
