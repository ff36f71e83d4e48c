"""Convolutions with their batch norms folded in, their fast forms, and residual blocks of them.

Every form is called alike: `layer(x, onto)` adds its result to `onto`, if given, before any ReLU.
The packed forms overwrite `onto`.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiview_core.speed import onednn

MOST_LAYOUTS = 2
"""A layer keeps its weights in at most this many of oneDNN's layouts at once."""
_TINY = 1e-20


def scale_and_shift(norm: nn.Module) -> tuple[Tensor, Tensor]:
    """Measure what a frozen batch norm does to each channel, from its outputs for 0 and for 1."""
    like = norm.get_buffer("running_var")
    inputs = torch.arange(2, dtype=torch.float64).view(2, 1, 1, 1).repeat(1, len(like), 1, 1)
    shift, at_one = copy.deepcopy(norm).cpu().double()(inputs).flatten(1)
    return (at_one - shift).to(like), shift.to(like)


@dataclass(frozen=True, eq=False)
class Conv:
    """A 2-d convolution that pads with zeros, on stock operators, and perhaps a ReLU after it."""

    weight: Tensor
    bias: Tensor | None
    geometry: onednn.Geometry
    relu: bool = False

    @classmethod
    def of(cls, conv: nn.Conv2d, norm: nn.Module | None = None, relu: bool = False) -> "Conv":
        """Fold in `norm`, a batch norm that follows `conv`."""
        weight, bias = conv.weight.detach(), conv.bias
        if norm is not None:
            scale, shift = scale_and_shift(norm)
            weight = weight * scale[:, None, None, None]
            bias = shift if bias is None else bias * scale + shift
        return cls(weight, bias, (conv.stride, conv.padding, conv.dilation, conv.groups), relu)  # type: ignore[arg-type]

    def to(self, dtype: torch.dtype) -> "Conv":
        weight = self.weight.to(dtype, memory_format=torch.channels_last)
        return replace(self, weight=weight, bias=None if self.bias is None else self.bias.to(dtype))

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        out = F.conv2d(x, self.weight, self.bias, *self.geometry)
        out = out if onto is None else out.add_(onto)
        return out.relu_() if self.relu else out


class PackedConv:
    """A convolution on oneDNN, in fp32 or bf16.

    oneDNN wants another layout of the weights for some shapes of input. Given the wrong one, it
    converts it at every call, which can take forty times as long as the convolution.
    """

    def __init__(self, source: Conv, dtype: torch.dtype) -> None:
        self.shape, self.geometry, self.relu = source.weight.shape, source.geometry, source.relu
        self.dtype, self.bias = dtype, None if source.bias is None else source.bias.to(dtype)
        self.weights: dict[bytes | None, Tensor] = {None: source.weight}
        """The weights by layout, with the latest used last. The layout None is the original."""

    def _weight_for(self, input_shape: torch.Size) -> Tensor:
        layout = _layout(
            self.shape, self.geometry, self.dtype, input_shape, torch.get_num_threads()
        )
        weights = dict(self.weights)  # a copy, since several threads may share the layer
        if (weight := weights.pop(layout, None)) is None:
            dense = next(iter(weights.values())).to_dense().reshape(self.shape)
            weight = onednn.pack_convolution(dense.to(self.dtype), self.geometry, input_shape)
        others = [item for item in weights.items() if item[0] is not None]
        self.weights = dict([*others, (layout, weight)][-MOST_LAYOUTS:])
        return weight

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        x, weight = x.to(self.dtype), self._weight_for(x.shape)
        return onednn.convolution(x, weight, self.bias, self.geometry, self.relu, onto)


@lru_cache(maxsize=2**14)
def _layout(
    shape: torch.Size, geometry: onednn.Geometry, dtype: torch.dtype, inputs: torch.Size, _: int
) -> bytes:
    """Find the layout by a trial, which all layers of one size share. It varies with threads."""
    blank = torch.empty(shape, dtype=dtype, memory_format=torch.channels_last)
    return onednn.layout_of(onednn.pack_convolution(blank, geometry, inputs))


class Int8Conv:
    """A convolution that multiplies in int8, for float inputs that come from a ReLU.

    Weights have a scale for each output channel. The input's scale is found as it comes, so nothing
    is calibrated. It is one scale for the whole input, which must therefore be a single image.
    """

    def __init__(self, source: Conv) -> None:
        largest = source.weight.abs().amax((1, 2, 3)).clamp(min=_TINY)
        self.scales = largest / onednn.largest_int8_weight()
        levels = source.weight / self.scales[:, None, None, None]
        self.weight = self.packed = levels.round_().to(torch.int8).contiguous()
        self.bias, self.geometry, self.relu = source.bias, source.geometry, source.relu
        self.largest_input = 0

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        if x.numel() > self.largest_input:  # the layout suits the largest input, not the probe
            self.packed = onednn.pack_int8_convolution(
                self.weight, self.scales, self.geometry, x.shape
            )
            self.largest_input = x.numel()
        # Two detours, each several times quicker: floats that are not negative sort as their bits
        # do, and the direct cast to uint8 is not vectorised.
        bits = x.view(torch.int16 if x.itemsize == 2 else torch.int32)
        step = max(bits.amax().view(x.dtype).item(), _TINY) / 254  # 255 could round up, and wrap
        levels = x.mul(1 / step).round_().to(torch.int16).to(torch.uint8)
        return onednn.int8_convolution(
            (levels, step), (self.packed, self.scales), self.bias, self.geometry, self.relu, onto
        )


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """A chain of convolutions, whose last one adds its result to the input or to its shortcut."""

    branch: Sequence[Callable[..., Tensor]]
    shortcut: Callable[..., Tensor] | None
    pre_activation: tuple[Tensor, Tensor] | None = None
    """The scale and shift of a norm that, with a ReLU, precedes both paths, as in ResNet v2."""
    dtype: torch.dtype = torch.float32
    overwrites_input: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        out = x = x.to(self.dtype).contiguous(memory_format=torch.channels_last)
        if self.pre_activation:
            scale, shift = (part.to(self.dtype)[:, None, None] for part in self.pre_activation)
            out = torch.addcmul(shift, x, scale).relu_()
        onto = self.shortcut(out) if self.shortcut else x if self.overwrites_input else x.clone()
        for convolution in self.branch[:-1]:
            out = convolution(out)
        return self.branch[-1](out, onto)
