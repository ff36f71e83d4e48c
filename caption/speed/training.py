"""Layers that train faster on a CPU. They have the plain layers' parameters, and no other state."""

import logging
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from caption.models.attention import Attention, KeyValues, scores
from caption.models.words import LstmOrder
from multiview_core.speed import onednn

log = logging.getLogger(__name__)

SMALLEST_FOR_ONEDNN = 2**24
"""Below this many multiplications, preparing a kernel for a new shape costs more than it saves."""
FEW_QUERIES = 8
_SHORTEST_MASK = 2**22
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""cuDNN's attention builds a plan for each new shape, and ours change with every batch."""


def speed_up_training(network: nn.Module) -> None:
    """Turn the network's layers, in place, into their subclasses below."""
    subclasses: dict[type, type] = {nn.Dropout: CpuDropout, Attention: CpuAttention}
    if onednn.supports(torch.float32):
        try:
            onednn.check_linear()
            subclasses |= {nn.Linear: CpuLinear, LstmOrder: CpuLstmOrder}
        except Exception as failure:  # a new release of torch may break it in any way
            log.warning("Training runs on plain, slower linear layers: %.200r.", failure)
    for module in network.modules():
        module.__class__ = subclasses.get(type(module), type(module))


def bucket(count: int) -> int:
    """Round a number of rows up to one of eight sizes in each doubling.

    oneDNN compiles and keeps a kernel for each shape, which takes about half a megabyte. Without
    this nearly every batch has new shapes, and memory grows until its cache of 1,024 is full.
    """
    step = 1 << max(3, count.bit_length() - 4)
    return -(-count // step) * step


def _padded(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a dense copy in `dtype`, with rows of zeros up to the next bucket."""
    if (count := bucket(len(rows))) == len(rows):
        return rows.to(dtype).contiguous()
    padded = rows.new_empty(count, *rows.shape[1:], dtype=dtype)
    padded[: len(rows)], padded[len(rows) :] = rows, 0
    return padded


class CpuLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
        if not (
            input.is_cpu and dtype in (torch.float32, torch.bfloat16) and onednn.supports(dtype)
        ):
            return F.linear(input, self.weight, self.bias)
        rows = input.flatten(0, -2)
        if dtype == torch.float32 and rows.numel() * self.out_features < SMALLEST_FOR_ONEDNN:
            output = F.linear(rows, self.weight, self.bias)
        elif torch.is_grad_enabled() or dtype == torch.float32:
            output = _Product.apply(rows, self.weight, self.bias, dtype)
        else:  # autocast keeps the cast weights from one decoding step to the next
            output = F.linear(_padded(rows, dtype), self.weight, self.bias)[: len(rows)]
        return output.unflatten(0, input.shape[:-1])


class _Product(torch.autograd.Function):
    """`F.linear` and its gradients on oneDNN, in `dtype` and on a bucket of rows."""

    @staticmethod
    def forward(
        context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        padded, weight = _padded(rows, dtype), weight.to(dtype)
        context.save_for_backward(padded, weight)
        output = _linear(padded, weight, None if bias is None else bias.to(dtype))
        return output.resize_(len(rows), len(weight))  # a slice could not be changed in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias, _ = context.needs_input_grad
        padded = _padded(gradient, weight.dtype)
        return (
            _linear(padded, weight.T)[: len(gradient)] if for_rows else None,
            _linear(padded.T, rows.T) if for_weight else None,
            padded.sum(dim=0) if for_bias else None,
            None,
        )


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiply dense matrices or their transposes. In bf16, torch itself calls oneDNN."""
    return (onednn.linear if rows.dtype == torch.float32 else F.linear)(rows, weight, bias)


class CpuLstmOrder(LstmOrder):
    """It runs a bucket of captions, and follows an autocast to bf16 if the CPU has that."""

    def forward(self, vectors: Tensor) -> Tensor:
        if not vectors.is_cpu:
            return super().forward(vectors)
        padded = _padded(vectors, vectors.dtype)
        if torch.get_autocast_dtype("cpu") == torch.bfloat16 and onednn.has_bf16():
            return self.lstm(padded)[0][: len(vectors)].float()
        return super().forward(padded)[: len(vectors)]


class CpuDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p) if self.training else input


def drop(values: Tensor, share: float) -> Tensor:
    """Apply dropout. Random numbers are slow on a CPU, so there the mask is a window on a long,
    fixed one, and only the window's place is drawn. The backward pass then keeps no mask either."""
    if not (share and values.is_cpu):
        return F.dropout(values, share)
    count = values.numel()
    mask = _long_mask(max(_SHORTEST_MASK, 2 << count.bit_length()), share, values.dtype)
    start = int(torch.randint(len(mask) // 2, ()))
    return values * mask[start : start + count].view(values.shape)


@lru_cache(maxsize=16)
def _long_mask(length: int, share: float, dtype: torch.dtype) -> Tensor:
    generator = torch.Generator().manual_seed(length)
    return torch.empty(length, dtype=dtype).bernoulli_(1 - share, generator=generator) / (1 - share)


class CpuAttention(Attention):
    """On a CPU, torch's fused kernel has no dropout, and two plain products beat it in bf16 and on
    the few queries of a decoding step."""

    def attend(self, queries: Tensor, attended: KeyValues, dropout: float) -> Tensor:
        if queries.is_cuda:
            with sdpa_kernel(_WITHOUT_CUDNN):
                return super().attend(queries, attended, dropout)
        few = queries.shape[2] <= FEW_QUERIES
        if not (queries.is_cpu and (dropout or few or queries.dtype == torch.bfloat16)):
            return super().attend(queries, attended, dropout)
        return drop(scores(queries, attended).softmax(-1), dropout) @ attended.values
