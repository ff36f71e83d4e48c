"""Batches of regions and of captions, packed so that no layer works on padding.

Shapes: B images, P packed rows (regions or tokens) of all images, Q slots per image once padded,
N captions, T steps of the longest caption, W feature width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Batch = TypeVar("Batch")

TRAINING_MULTIPLE = 8
"""Training rounds the slots for words up to this, so that attention meets only a few shapes."""


@dataclass(frozen=True, eq=False)
class Packing:
    """Moves rows between [P, ...], for the layers, and [B, Q, ...], for attention."""

    images: int
    slots: int
    index: Tensor | None
    """[P], each row's place among the B × Q slots. None if every slot is filled."""
    mask: Tensor | None
    """[B, 1, 1, Q], true for a filled slot. None if every slot is."""

    @classmethod
    def of(cls, counts: Sequence[int] | np.ndarray, multiple: int = 1) -> "Packing":
        """Give each image a number of slots that is a `multiple`."""
        filled = _filled(np.asarray(counts), multiple)
        if filled.all():
            return cls(len(filled), filled.shape[1], None, None)
        index, mask = torch.from_numpy(np.flatnonzero(filled)), torch.from_numpy(filled)
        return cls(len(filled), filled.shape[1], index, mask[:, None, None])

    def pad(self, rows: Tensor) -> Tensor:
        if self.index is not None:
            padded = rows.new_zeros(self.images * self.slots, *rows.shape[1:])
            rows = padded.index_add_(0, self.index, rows)  # MPS lacks `index_copy` in torch 2.6
        return rows.unflatten(0, (self.images, self.slots))

    def pack(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows if self.index is None else rows.index_select(0, self.index)


@dataclass(frozen=True, eq=False)
class RegionBatch:
    """One view of B images."""

    features: Tensor
    """[P, W] float16, as stored."""
    boxes: Tensor
    """[P, 4], as fractions of the image's width and height."""
    packing: Packing

    @classmethod
    def of(cls, features: Sequence[np.ndarray], boxes: Sequence[np.ndarray]) -> "RegionBatch":
        joined = (torch.from_numpy(np.concatenate(parts)) for parts in (features, boxes))
        return cls(next(joined), next(joined), Packing.of([len(part) for part in features]))

    def first_regions(self) -> Tensor:
        """Return [B, W], each image's first region, which is its summary if the model reads one."""
        whole = self.packing
        return self.features[whole.pack((torch.arange(whole.slots) == 0).expand(whole.images, -1))]

    def first_only(self, images: np.ndarray) -> "RegionBatch":
        """Leave the images that are marked in [B] with their first region alone."""
        whole = self.packing
        rows = whole.pack(torch.from_numpy(~images[:, None] | (np.arange(whole.slots) == 0)))
        counts = whole.pad(rows).sum(dim=1).numpy()
        return RegionBatch(self.features[rows], self.boxes[rows], Packing.of(counts))


@dataclass(frozen=True, eq=False)
class CaptionBatch:
    """One caption or more for each of B images, ready for teacher forcing."""

    inputs: Tensor
    """[N, T]: the boundary, then each token that precedes a target."""
    steps: Tensor
    """[P], the real steps among the N × T, in order."""
    targets: Tensor
    """[P], the token to predict at each."""
    packing: Packing
    """The P steps by image: all of an image's captions share a row."""
    lengths: tuple[tuple[int, ...], ...]
    """The steps of each image's captions, where the host can read them."""
    image_of: Tensor
    """[N], the image that each caption belongs to."""

    @classmethod
    def of(
        cls, images: Sequence[Sequence[Sequence[int]]], boundary: int, multiple: int = 1
    ) -> "CaptionBatch":
        """Pack each image's captions, given as the tokens to predict, with any final boundary."""
        captions = [caption for image in images for caption in image]
        lengths = tuple(tuple(map(len, image)) for image in images)
        real = _filled(np.concatenate(lengths))
        targets = np.concatenate(captions).astype(np.int64)
        inputs = np.full((len(captions), real.shape[1] + 1), boundary, np.int64)
        inputs[:, 1:][real] = targets
        return cls(
            torch.from_numpy(inputs[:, :-1].copy()),
            torch.from_numpy(np.flatnonzero(real)),
            torch.from_numpy(targets),
            Packing.of(list(map(sum, lengths)), multiple),
            lengths,
            torch.from_numpy(np.arange(len(images)).repeat(list(map(len, images)))),
        )

    @property
    def caption_of(self) -> Tensor:
        """[P], the caption that each step belongs to."""
        return self.steps // self.inputs.shape[1]

    @property
    def position(self) -> Tensor:
        """[P], each step's place in its caption."""
        return self.steps % self.inputs.shape[1]


def _filled(counts: np.ndarray, multiple: int = 1) -> np.ndarray:
    return np.arange(-(-counts.max() // multiple) * multiple) < counts[:, None]


def pinned(batch: Batch, device: torch.device) -> Batch:
    """Copy a batch, or a list of them, to memory that a GPU reads while the host goes on."""
    if device.type != "cuda":
        return batch
    with torch.cuda.device(device):  # a new thread would otherwise open the first GPU
        return _each_tensor(batch, lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)


def to_device(batch: Batch, device: torch.device) -> Batch:
    """Move every tensor of a batch, or of a list of them, to `device`."""
    if device.type == "cpu":
        return batch
    move = partial(Tensor.to, device=device, non_blocking=device.type == "cuda")
    return _each_tensor(pinned(batch, device), move)


def _each_tensor(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if is_dataclass(value) and not isinstance(value, type):
        changed = {f.name: _each_tensor(getattr(value, f.name), change) for f in fields(value)}
        return replace(value, **changed)
    return [_each_tensor(item, change) for item in value] if isinstance(value, list) else value
