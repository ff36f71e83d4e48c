"""Fast linear layers, for weights that no longer change. Shapes: P rows, I inputs, O outputs."""

import torch
from torch import Tensor, nn

from multiview_core.speed import onednn

USUAL_SHARE = 0.9
"""Only inputs above this quantile of the ranges are smoothed. Outliers are in the same places on
any picture, but an input that is idle on a probe may be busy on a photo."""
_ROUNDER = 2.0**23
"""A float32 sum with this is whole, and has the other term in its low byte. That rounds and
converts several times faster than `round` and `to` do."""


class PackedLinear:
    """A layer in fp32 or bf16, with the activation that follows it inside the product."""

    def __init__(
        self, layer: nn.Linear, dtype: torch.dtype, activation: onednn.Activation, usual_rows: int
    ) -> None:
        self.weight = onednn.pack_linear(layer.weight.to(dtype), usual_rows)
        self.bias = None if layer.bias is None else layer.bias.to(dtype)
        self.dtype, self.activation = dtype, activation

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.to(self.dtype).reshape(-1, x.shape[-1])
        output = onednn.linear(rows, self.weight, self.bias, self.activation)
        return output.view(*x.shape[:-1], output.shape[1])


class Int8Linear:
    """A layer that multiplies in int8, between a float input and an output of `dtype`.

    Each row of the weights and each row of the input has a scale of its own, so a row's result does
    not depend on the other rows. An input that comes `after_relu` gets all 8 bits for its positive
    values, and is overwritten.

    A few inputs of a Transformer's layers are far larger than the rest, and would leave those few
    levels. Given the `ranges` [I] of the inputs, the layer shrinks such inputs and enlarges their
    weights to match (SmoothQuant: Xiao et al., 2023).
    """

    def __init__(
        self,
        layer: nn.Linear,
        dtype: torch.dtype,
        usual_rows: int,
        after_relu: bool = False,
        ranges: Tensor | None = None,
    ) -> None:
        weight: Tensor = layer.weight
        self.after_relu, self.smoothing = after_relu, None
        if ranges is not None:
            usual = ranges.quantile(USUAL_SHARE).item() + 1e-6
            self.smoothing = (usual / ranges.clamp(min=usual)).sqrt()
            weight = weight / self.smoothing
        self.bias = (torch.zeros(len(weight)) if layer.bias is None else layer.bias).to(dtype)
        steps = weight.abs().amax(dim=1).clamp_(min=1e-20) / onednn.largest_int8_weight()
        levels = (weight / steps[:, None]).round_()
        self.weight = onednn.pack_linear(levels.to(torch.int8), usual_rows)
        # Inputs are unsigned, and `zero` stands for 0. oneDNN would work its share out every time.
        zero = 0 if after_relu else 128
        self.top = 255 - zero
        self.scales = steps / self.top
        self.correction = -zero * levels.sum(dim=1) * self.scales
        self.offset = torch.full(weight.shape[1:], _ROUNDER + zero)

    def __call__(self, rows: Tensor) -> Tensor:
        # Every step works in one buffer, as two or three of a wide layer's would leave the cache.
        rows = rows.to(torch.float32, copy=not self.after_relu)
        if self.smoothing is not None:
            rows *= self.smoothing
        largest = rows.amax(dim=-1, keepdim=True)
        if not self.after_relu:
            largest = largest.maximum(-rows.amin(dim=-1, keepdim=True))
        # A row of zeros gets senseless levels, which its scale of 0 then cancels.
        torch.addcdiv(self.offset, rows, largest, value=self.top, out=rows)
        levels, dtype = rows.view(torch.int32).to(torch.uint8), self.bias.dtype
        output = onednn.int8_linear(levels, self.weight, self.scales, self.correction, dtype)
        return torch.addcmul(self.bias, output, largest.to(dtype), out=output)
