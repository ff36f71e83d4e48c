"""Cutting a batch into microbatches, for several processes and for gradient accumulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from caption.training.distributed import ProcessGroup


@dataclass(frozen=True, eq=False)
class Microbatch:
    """The images of one forward pass. What is drawn for an image follows from the whole batch,
    so it does not depend on how that was cut."""

    whole: np.ndarray
    """The batch's images, as places in the corpus."""
    rows: slice
    counts: bool = True
    """False if the batch has no image left for this process, which repeats one with no weight
    since all must take part in a backward pass."""
    seed: Sequence[int] = ()
    """The whole batch's seed for region dropout and noise. Validation has none."""

    @property
    def images(self) -> np.ndarray:
        return self.whole[self.rows]


def cut(
    whole: np.ndarray, seed: Sequence[int], processes: ProcessGroup, accumulation: int
) -> list[Microbatch]:
    """Return this process's microbatches: at least one, and at most `accumulation`."""
    start, stop = _bounds(0, len(whole), processes.size)[processes.rank]
    microbatches = [
        Microbatch(whole, slice(first, end), seed=seed)
        for first, end in _bounds(start, stop, min(accumulation, len(whole)))
        if end > first
    ]
    return microbatches or [Microbatch(whole, slice(0, 1), counts=False, seed=seed)]


def _bounds(start: int, stop: int, pieces: int) -> list[tuple[int, int]]:
    return list(pairwise(start + (stop - start) * n // pieces for n in range(pieces + 1)))
