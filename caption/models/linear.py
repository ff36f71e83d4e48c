"""The linear layer of every captioner, and the faster forms that it takes once it is frozen.

Shapes: P rows, I inputs, O outputs.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models import onednn

SMALLEST_FOR_ONEDNN = 2**24
"""Multiplications. Below this, preparing a kernel for each new shape costs more than it saves."""
_ROUNDER = 2.0**23
"""A float32 sum with this is whole, and has the other term in its low byte. That rounds and
converts several times faster than `round` and `to` do."""


class Linear(nn.Linear):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        relu: bool = False,
        after_relu: bool = False,
        for_attention: bool = False,
    ) -> None:
        """`relu` follows the layer. The other two are promises for int8: that no input is negative
        or read again, and that bf16 is enough for the output."""
        super().__init__(inputs, outputs)
        self.relu, self.after_relu, self.for_attention = relu, after_relu, for_attention

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, for_attention: bool = False) -> "Linear":
        with torch.device("meta"):
            layer = cls(weight.shape[1], weight.shape[0], for_attention=for_attention)
        layer.weight, layer.bias = (nn.Parameter(it, requires_grad=False) for it in (weight, bias))
        return layer

    def forward(self, input: Tensor) -> Tensor:
        if (
            input.is_cpu
            and input.dtype == torch.float32
            and input.numel() * self.out_features >= SMALLEST_FOR_ONEDNN
            and not torch.is_autocast_enabled("cpu")
            and onednn.offers(torch.float32)
        ):
            output = _Product.apply(input.flatten(0, -2), self.weight, self.bias)
            output = output if input.ndim == 2 else output.unflatten(0, input.shape[:-1])
        else:
            output = F.linear(input, self.weight, self.bias)
        return output.relu_() if self.relu else output


class _Product(torch.autograd.Function):
    """`F.linear` and its gradients on oneDNN."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        return onednn.product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias = context.needs_input_grad
        # oneDNN has fast kernels only for a dense matrix or its transpose.
        gradient, rows = gradient.contiguous(), rows.contiguous()
        return (
            onednn.product(gradient, weight.T) if for_rows else None,
            onednn.product(gradient.T, rows.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


class FrozenLinear(nn.Module):
    """Weights that are cast once, and on a CPU packed once, with the ReLU inside the product."""

    def __init__(self, layer: Linear, dtype: torch.dtype) -> None:
        super().__init__()
        weight, self.bias = layer.weight.detach().to(dtype), layer.bias.detach().to(dtype)
        self.relu, self.packed = layer.relu, weight.is_cpu and onednn.offers(dtype)
        self.weight = onednn.pack(weight) if self.packed else weight

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.bias.dtype)
        if self.packed:
            return onednn.product(rows, self.weight, self.bias, self.relu)
        output = F.linear(rows, self.weight, self.bias)
        return output.relu_() if self.relu else output


class Int8Linear(nn.Module):
    """Each row of the weights and each row of the input has a scale of its own, so a row's result
    does not depend on the other rows."""

    def __init__(self, layer: Linear) -> None:
        super().__init__()
        self.relu, self.after_relu = layer.relu, layer.after_relu
        coarse = layer.for_attention and onednn.has_bf16()
        self.bias = layer.bias.detach().to(torch.bfloat16 if coarse else torch.float32)
        weight = layer.weight.detach()
        steps = weight.abs().amax(dim=1).clamp_(min=1e-20) / onednn.largest_int8_weight()
        levels = (weight / steps[:, None]).round_()
        self.weight = onednn.pack(levels.to(torch.int8))
        # Inputs are unsigned, and `zero` stands for 0. oneDNN would work its share out every time.
        zero = 0 if self.after_relu else 128
        self.top = 255 - zero
        self.scales = steps / self.top
        self.correction = -zero * levels.sum(dim=1) * self.scales
        self.offset = torch.full(weight.shape[1:], _ROUNDER + zero)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        scratch = rows if self.after_relu else rows.abs()
        largest = scratch.amax(dim=-1, keepdim=True)
        # A row of zeros gets senseless levels, which its scale of 0 then cancels.
        torch.addcdiv(self.offset, rows, largest, value=self.top, out=scratch)
        levels, dtype = scratch.view(torch.int32).to(torch.uint8), self.bias.dtype
        output = onednn.int8_product(levels, self.weight, self.scales, self.correction, dtype)
        torch.addcmul(self.bias, output, largest.to(dtype), out=output)
        return output.relu_() if self.relu else output
