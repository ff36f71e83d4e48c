"""The differentiable attention filter (eq. 4 to 7).

Shapes: N captions, H × W = L cells, S those along one side. Cells are counted from 1, as in the
paper. The patch has as many cells as the map.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models.recurrent.transformation import SlowLinear

Form = Literal["product", "convolution"]

FIRST_VARIANCE = 0.2
"""The variance at the start, in cells². It is sharp, but has a gradient towards the neighbours."""
LOG_RANGE = 2.0
"""Variance, stride and intensity stay within a factor of e² of their start."""
NEGLIGIBLE = 1e-8
"""Smaller weights become zero. Their products would be denormal, which is slow on many CPUs."""


@dataclass(frozen=True, eq=False)
class Window:
    """Eq. 5. Each is [N, 1], but `centre`, which is ĝ [N, 2], x first."""

    centre: Tensor
    variance: Tensor
    stride: Tensor
    intensity: Tensor

    def means(self, axis: int, side: int) -> Tensor:
        """Eq. 4, [N, S]."""
        middle = (side + 1) / 2 * (self.centre[:, axis, None] + 1)
        return middle + (_cells(side, self.centre) - side / 2 - 0.5) * self.stride

    def bank(self, axis: int, side: int, form: Form) -> Tensor:
        """Return the filters [N, S, S] from the map's cells to the patch's, along one axis."""
        means = self.means(axis, side)
        if form == "product":
            return gaussians(means, self.variance, side)
        blur = gaussians(_cells(side, means)[None], self.variance, side)
        return pooling(means, self.stride, side) @ blur

    def edges(self, grid: tuple[int, int]) -> Tensor:
        """Return [N, 2, 2]: the left and right edges, then the top and bottom, from -1 to 1."""
        middles = [self.centre[:, n, None] * (1 + 1 / side) for n, side in enumerate(grid[::-1])]
        return torch.stack([torch.cat([m - self.stride, m + self.stride], 1) for m in middles], 1)


def gaussians(means: Tensor, variance: Tensor, side: int) -> Tensor:
    """Eq. 6. As a softmax, a row sums to one however far off the map its mean is."""
    offsets = _cells(side, means) - means[..., None]
    return F.threshold((offsets.square() / (-2 * variance[..., None])).softmax(-1), NEGLIGIBLE, 0)


def pooling(means: Tensor, stride: Tensor, side: int) -> Tensor:
    """Eq. 7's pool: the average over a bin around each mean. The outer cells reach on for ever."""
    borders = _cells(side - 1, means) + 0.5
    before = ((borders - means[..., None]) / stride[..., None] + 0.5).clamp(0, 1)
    nothing = before.new_zeros(*before.shape[:-1], 1)
    return before.diff(prepend=nothing, append=nothing + 1)


def filter_matrix(window: Window, grid: tuple[int, int], form: Form) -> Tensor:
    """Return [N, L, L], whose product with a map U [L, channels] is γ F_Y U F_Xᵀ in each
    channel."""
    across, down = (window.bank(axis, side, form) for axis, side in enumerate(reversed(grid)))
    down = down * window.intensity[..., None]
    rows, columns = grid
    joined = down.repeat_interleave(columns, 2)[:, :, None] * across.repeat(1, 1, rows)[:, None]
    return joined.flatten(1, 2)


class GaussianFilter(nn.Module):
    def __init__(self, width: int, grid: tuple[int, int], form: Form) -> None:
        super().__init__()
        self.grid, self.form, self.window = grid, form, SlowLinear(width, 5)

    def forward(self, hidden: Tensor) -> Window:
        centre, logs = self.window(hidden).split([2, 3], dim=1)
        variance, stride, intensity = (LOG_RANGE * (logs / LOG_RANGE).tanh()).exp().split(1, dim=1)
        return Window(centre.tanh(), FIRST_VARIANCE * variance, stride, intensity)


def _cells(side: int, like: Tensor) -> Tensor:
    return torch.arange(1, side + 1, dtype=like.dtype, device=like.device)
