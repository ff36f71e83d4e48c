"""3×3 convolutions in a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

Each 6×6 tile of the input and each filter is turned into 36 values, and the sum over channels is
then 36 matrix products. The transforms magnify rounding errors, so it is for fp32 alone.

Shapes: T tiles, C channels.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from multiview_core.speed.convolution import Conv, PackedConv

MIN_CHANNELS = 256
"""With fewer, turning the tiles takes most of what is saved."""
_POINTS = (1, 0, -1, 0.5, -2)
"""Where the polynomials are evaluated, beside infinity. These lose less than the usual ±2."""


def _powers(count: int) -> Tensor:
    """[6, count]: evaluates a polynomial at the points."""
    rows = [[point**power for power in range(count)] for point in _POINTS]
    return torch.tensor([*rows, [0] * (count - 1) + [1]], dtype=torch.float64)


def _both_ways(transform: Tensor) -> Tensor:
    return torch.kron(transform.contiguous(), transform.contiguous()).float()


class WinogradConv:
    @staticmethod
    def suits(source: Conv) -> bool:
        outputs, inputs, *kernel = source.weight.shape
        stride, padding, dilation, groups = source.geometry
        same_size = stride == (1, 1) and len({*padding, *dilation}) == 1
        wide = groups == 1 and min(outputs, inputs) >= MIN_CHANNELS
        return kernel == [3, 3] and same_size and wide

    def __init__(self, source: Conv) -> None:
        self.gap, self.relu = source.geometry[2][0], source.relu
        self.into, self.back = _both_ways(_powers(6).inverse().T), _both_ways(_powers(4).T)
        outputs, inputs = source.weight.shape[:2]
        weight = _both_ways(_powers(3)) @ source.weight.permute(2, 3, 0, 1).reshape(9, -1)
        bias = torch.zeros(36, outputs)
        if source.bias is not None:
            bias[0] = source.bias  # the value at the point 1 reaches every output unscaled
        products = Conv(weight.view(-1, inputs, 1, 1), bias.flatten(), ((1, 1), (0, 0), (1, 1), 36))
        self.products = PackedConv(products, torch.float32)

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """A dilated filter is an undilated one on each of `gap`² interleaved maps."""
        (count, channels, height, width), gap, span = x.shape, self.gap, 4 * self.gap
        down, across = math.ceil(height / span), math.ceil(width / span)
        margins = gap, across * span - width + gap, gap, down * span - height + gap
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, *margins)).contiguous()
        image, row, column, _ = padded.stride()
        tiles = padded.as_strided(
            (count, down, gap, across, gap, 6, 6, channels),
            (image, span * row, row, span * column, column, gap * row, gap * column, 1),
        ).reshape(-1, 36, channels)
        turned = self.into.expand(len(tiles), -1, -1).bmm(tiles)  # [T, 36, C]
        sums = self.products(turned.view(1, 1, len(tiles), -1).permute(0, 3, 1, 2))
        sums = sums.permute(0, 2, 3, 1).reshape(len(tiles), 36, -1)
        out = self.back.expand(len(tiles), -1, -1).bmm(sums)  # [T, 16, C]
        out = out.view(count, down, gap, across, gap, 4, 4, -1).permute(0, 1, 5, 2, 3, 6, 4, 7)
        out = out.reshape(count, down * span, across * span, -1)[:, :height, :width]
        if onto is not None:
            out = out + onto.permute(0, 2, 3, 1)
        return (out.relu() if self.relu else out.contiguous()).permute(0, 3, 1, 2)
