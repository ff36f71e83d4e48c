"""Memory for a decoder's caches, kept from one batch to the next.

The C library hands blocks of this size back to the system, and every page of a new one costs a
fault. A GPU's allocator keeps its blocks without help.
"""

import math
import weakref

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64


class Recycler:
    """A stand-in for `Tensor.new_empty` that uses a block again once no tensor refers to it. It
    holds no more blocks than were in use at one time."""

    def __init__(self) -> None:
        self._spare: dict[int, np.ndarray] = {}

    def __call__(self, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        size = math.prod(shape) * like.element_size()
        block = self._take(size + _ALIGNMENT)
        start = -block.ctypes.data % _ALIGNMENT
        lent = block[start : start + size]
        weakref.finalize(lent, self._spare.__setitem__, id(block), block)
        return torch.from_numpy(lent).view(like.dtype).view(shape)

    def _take(self, size: int) -> np.ndarray:
        spare = sorted(self._spare.copy().values(), key=len)
        # The smallest that fits; or else the largest, to make way for a new one.
        for chosen in [block for block in spare if len(block) >= size][:1] or spare[-1:]:
            if self._spare.pop(id(chosen), None) is not None and len(chosen) >= size:
                return chosen
        return np.empty(size, np.uint8)
