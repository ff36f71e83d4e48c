"""A batch's steps in the order in which a recurrent network takes them.

Shapes: N captions, T steps of the longest, P steps of all.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from caption.batches import CaptionBatch, Packing, to_device


@dataclass(frozen=True, eq=False)
class Steps:
    """All first steps come first, then all second ones. Longer captions precede shorter ones, so
    the captions that go on at a step are the first of those at the step before."""

    sizes: list[int]
    """For each position, how many captions reach it."""
    order: Tensor
    """[P], each step's place in the batch's own order."""
    restore: Tensor
    """[P], the inverse."""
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
        order = ((lengths.cumsum() - lengths)[ranked] + positions)[real]
        slots = np.flatnonzero(np.arange(most) < np.array(counts)[:, None])[ranked]
        tensors = [torch.from_numpy(it) for it in (order, order.argsort(), slots)]
        order_there, restore, slots_there = to_device(tensors, captions.targets.device)
        return cls(real.sum(axis=1).tolist(), order_there, restore, slots_there, len(counts), most)

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """[P, ...] in the batch's order, as each position's rows."""
        return rows.index_select(0, self.order).split(self.sizes)

    def join(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts).index_select(0, self.restore)

    def packing(self, captions: int) -> Packing:
        """Of the first so many captions, by image."""
        return Packing(self.images, self.most_captions, self.slots[:captions], None)
