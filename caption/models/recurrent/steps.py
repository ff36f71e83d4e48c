"""A batch's steps in the order in which a recurrent network takes them.

Shapes: N captions, T steps of the longest, P steps of all.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from caption.models.batches import CaptionBatch, Packing, to_device

SIZES = 8
"""The most different numbers of rows among a batch's steps. oneDNN generates kernels for each,
which would take nearly half of the time if any number could come."""


@dataclass(frozen=True, eq=False)
class Steps:
    """All first steps come first, then all second ones. Longer captions precede shorter ones, so
    the captions that go on at a step are the first of those at the step before. Some that have
    ended go on too, to round their number up. They read the longest one's words, to no effect."""

    sizes: list[int]
    """This many captions take each position."""
    order: Tensor
    """[P or more], each step's place in the batch's own order."""
    restore: Tensor
    """[P], the inverse, for the real steps."""
    slots: Tensor
    """[N], each caption's place among those of all images, had each as many as the most."""
    images: int
    most_captions: int

    @classmethod
    def of(cls, captions: CaptionBatch) -> "Steps":
        counts, most = list(map(len, captions.lengths)), max(map(len, captions.lengths))
        lengths = np.concatenate(captions.lengths)
        ranked = np.argsort(-lengths, kind="stable")
        positions = np.arange(lengths.max())[:, None]
        real = positions < lengths[ranked]
        unit = -(-len(lengths) // SIZES)
        taken = np.arange(len(lengths)) < -(-real.sum(axis=1, keepdims=True) // unit) * unit
        places = (lengths.cumsum() - lengths)[ranked] + positions
        order = np.where(real, places, places[:, :1])[taken]
        restore = np.flatnonzero(real[taken])[places[real].argsort()]
        slots = np.flatnonzero(np.arange(most) < np.array(counts)[:, None])[ranked]
        indices = [torch.from_numpy(array) for array in (order, restore, slots)]
        there = to_device(indices, captions.targets.device)
        return cls(taken.sum(axis=1).tolist(), there[0], there[1], there[2], len(counts), most)

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Split [P, ...], which is in the batch's order, into the rows of each position."""
        return rows.index_select(0, self.order).split(self.sizes)

    def join(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts).index_select(0, self.restore)

    def packing(self, captions: int) -> Packing:
        """Return the packing that groups the first `captions` captions by image."""
        return Packing(self.images, self.most_captions, self.slots[:captions], None)
