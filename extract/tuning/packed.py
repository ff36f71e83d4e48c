"""Layers on oneDNN in fp32 or bf16, with what follows them fused in.

Stock layers lay their weights out anew at every call, and in fp32 `nn.Linear` goes to MKL, which is
slower on AMD's CPUs. These pack them once, at the first call, whose shape guides the layout.
"""

from dataclasses import dataclass, replace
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


class PackedConv:
    def __init__(self, source: Filter, dtype: torch.dtype) -> None:
        self.weight, self.relu, self.dtype = source.weight, source.relu, dtype
        self.bias = None if source.bias is None else source.bias.to(dtype)
        self.geometry = source.padding, source.stride, source.dilation, source.groups

    def __call__(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """Channels-last. With `onto`, the result is added to that in place, before the ReLU."""
        ops, x = torch.ops.mkldnn, x.to(self.dtype)
        if not self.weight.is_mkldnn:
            weight = self.weight.to(self.dtype).contiguous(memory_format=torch.channels_last)
            self.weight = ops._reorder_convolution_weight(weight, *self.geometry, x.shape)
        layer = x, self.weight, self.bias, *self.geometry
        if onto is None:
            return ops._convolution_pointwise(*layer, "relu" if self.relu else "none", [], "")
        ending = "relu" if self.relu else None
        return ops._convolution_pointwise_.binary(onto, *layer, "add", None, ending, [], None)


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
