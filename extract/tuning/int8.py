"""A convolution that multiplies in int8, between a float input and a float output.

Weights have a scale for each output channel. The input's scale is found as it comes, so nothing is
calibrated. It is one scale for the whole input, which must therefore come from a single image.
"""

import torch
from torch import Tensor

from extract.tuning.packed import Filter
from extract.tuning.processor import float_type

_TINY = 1e-20


class Int8Conv:
    """For inputs that come from a ReLU. It is called as a `PackedConv` is."""

    def __init__(self, source: Filter) -> None:
        self.scales = source.weight.abs().amax((1, 2, 3)).clamp(min=_TINY) / 127
        steps = source.weight / self.scales[:, None, None, None]
        self.weight = steps.round_().to(torch.int8).contiguous()
        self.zeros = torch.zeros(len(self.scales), dtype=torch.long)
        self.bias, self.ending = source.bias, "relu" if source.relu else "none"
        self.geometry = source.stride, source.padding, source.dilation, source.groups
        self.dtype = float_type(torch.int8)

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        ops = torch.ops.onednn
        if not self.weight.is_mkldnn:
            self.weight = ops.qconv_prepack(self.weight, self.scales, 1, 0, *self.geometry, x.shape)
        # Two detours, each several times quicker: floats that are not negative sort as their bits
        # do, and the direct cast to uint8 is not vectorised.
        bits = x.view(torch.int16 if x.itemsize == 2 else torch.int32)
        step = max(bits.amax().view(x.dtype).item(), _TINY) / 254  # 255 could round up, and wrap
        steps = x.mul(1 / step).round_().to(torch.int16).to(torch.uint8)
        operands = steps, step, 0, self.weight, self.scales, self.zeros
        layer = self.bias, *self.geometry, 1.0, 0, self.dtype
        if onto is None:
            return ops.qconv2d_pointwise(*operands, *layer, self.ending, [], "")
        addition = 1.0, 0, "sum", 1.0
        return ops.qconv2d_pointwise.binary(*operands, onto, *layer, *addition, self.ending, [], "")
