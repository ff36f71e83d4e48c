"""Layers on oneDNN in fp32 or bf16, with what follows them fused in.

Stock layers lay their weights out anew at every call, and in fp32 `nn.Linear` goes to MKL, which is
slower on AMD's CPUs. These pack them at the first call, whose shape guides the layout.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights


@dataclass(frozen=True, eq=False)
class Filter:
    """A 2-d convolution that pads with zeros, and whether a ReLU ends it."""

    weight: Tensor
    bias: Tensor | None
    padding: tuple[int, int] = (0, 0)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    relu: bool = False

    @classmethod
    def of(cls, conv: Any, norm: Any = None, *, relu: bool = False) -> "Filter":
        """`norm` is a batch norm that follows `conv`."""
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        plain = cls(conv.weight, conv.bias, *geometry, relu=relu)
        if getattr(norm, "running_var", None) is None:
            return plain
        statistics = norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5)
        weight, bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, *statistics, norm.weight, norm.bias
        )
        return replace(plain, weight=weight, bias=bias)


MOST_LAYOUTS = 2
"""Of one layer's weights, held at once."""


class PackedConv:
    """oneDNN wants another layout for some shapes of input. Given the wrong one, it converts it at
    every call, which can take forty times as long as the convolution."""

    def __init__(self, source: Filter, dtype: torch.dtype) -> None:
        self.relu, self.dtype, self.shape = source.relu, dtype, source.weight.shape
        self.bias = None if source.bias is None else source.bias.to(dtype)
        self.geometry = source.padding, source.stride, source.dilation, source.groups
        self.weights: dict[bytes | None, Tensor] = {None: source.weight}
        """By layout, the latest used last. None is as they came."""

    def _weight_for(self, shape: torch.Size) -> Tensor:
        problem = self.shape, self.geometry, self.dtype, shape
        layout = _layout(*problem, torch.get_num_threads())
        weight = self.weights.pop(layout, None)
        if weight is None:
            weight = _pack(next(iter(self.weights.values())).to_dense(), *problem)
        others = [item for item in self.weights.items() if item[0] is not None]
        self.weights = dict([*others, (layout, weight)][-MOST_LAYOUTS:])
        return weight

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """Channels-last. With `onto`, the result is added to that in place, before the ReLU."""
        ops, x = torch.ops.mkldnn, x.to(self.dtype)
        layer = x, self._weight_for(x.shape), self.bias, *self.geometry
        if onto is None:
            return ops._convolution_pointwise(*layer, "relu" if self.relu else "none", [], "")
        ending = "relu" if self.relu else None
        return ops._convolution_pointwise_.binary(onto, *layer, "add", None, ending, [], None)


def _pack(
    weight: Tensor, shape: torch.Size, geometry: Any, dtype: torch.dtype, inputs: torch.Size
) -> Tensor:
    weight = weight.reshape(shape).to(dtype).contiguous(memory_format=torch.channels_last)
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, inputs)


@lru_cache(maxsize=2**14)
def _layout(
    shape: torch.Size, geometry: Any, dtype: torch.dtype, inputs: torch.Size, threads: int
) -> bytes:
    """Found by a trial, which all layers of one size share."""
    blank = torch.empty(shape, dtype=dtype, memory_format=torch.channels_last)
    packed = _pack(blank, shape, geometry, dtype, inputs)
    return torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()


class PackedLinear:
    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, gelu: str | None
    ) -> None:
        """`gelu` is the `approximate` of a GELU that follows: `none` or `tanh`."""
        self.weight, self.dtype = weight, dtype
        self.bias = None if bias is None else bias.to(dtype)
        self.ending: tuple[Any, ...] = ("gelu", [], gelu) if gelu else ("none", [], "")

    def __call__(self, x: Tensor) -> Tensor:
        ops, rows = torch.ops.mkldnn, x.to(self.dtype).reshape(-1, x.shape[-1])
        if not self.weight.is_mkldnn:
            weight = self.weight.to(self.dtype).contiguous()
            self.weight = ops._reorder_linear_weight(weight, max(len(rows), 64))
        out = ops._linear_pointwise(rows, self.weight, self.bias, *self.ending)
        return out.view(*x.shape[:-1], out.shape[1])
