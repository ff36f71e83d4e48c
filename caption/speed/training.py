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
_DROPOUT_LEVELS = 2**16
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""cuDNN's attention builds a plan for each new shape, and ours change with every batch."""


def speed_up_training(network: nn.Module) -> None:
    """Turn the network's layers, in place, into their subclasses below."""
    subclasses: dict[type, type] = {nn.Dropout: CpuDropout, Attention: CpuAttention}
    if onednn.supports(torch.float32):
        try:
            onednn.check_linear()
            subclasses[nn.Linear] = CpuLinear
        except Exception as failure:  # a new release of torch may break it in any way
            log.warning("Training runs on plain, slower linear layers: %.200r.", failure)
    if onednn.supports(torch.bfloat16) and onednn.has_bf16():
        subclasses[LstmOrder] = Bf16LstmOrder
    for module in network.modules():
        module.__class__ = subclasses.get(type(module), type(module))


class CpuLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        large = input.numel() * self.out_features >= SMALLEST_FOR_ONEDNN
        in_fp32 = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (input.is_cpu and in_fp32 and large):
            return F.linear(input, self.weight, self.bias)
        output = _Product.apply(input.flatten(0, -2), self.weight, self.bias)
        return output.unflatten(0, input.shape[:-1])


class _Product(torch.autograd.Function):
    """`F.linear` and its gradients on oneDNN."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return onednn.linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias = context.needs_input_grad
        # oneDNN has fast kernels only for a dense matrix or its transpose.
        gradient, rows = gradient.contiguous(), rows.contiguous()
        return (
            onednn.linear(gradient, weight.T) if for_rows else None,
            onednn.linear(gradient.T, rows.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


class Bf16LstmOrder(LstmOrder):
    """On a CPU with bf16 instructions, the LSTM can follow an autocast to bf16."""

    def forward(self, vectors: Tensor) -> Tensor:
        if torch.get_autocast_dtype("cpu") != torch.bfloat16:
            return super().forward(vectors)
        return self.lstm(vectors)[0].float()


class CpuDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p) if self.training else input


def drop(values: Tensor, share: float) -> Tensor:
    """Apply dropout. On a CPU this draws one number for four elements, where torch draws four."""
    if not (share and values.is_cpu):
        return F.dropout(values, share)
    count, levels = values.numel(), _DROPOUT_LEVELS
    dropped = min(round(share * levels), levels - 1)
    bits = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[:count].ge_(dropped - levels // 2)
    return values * kept.view(values.shape).to(values.dtype).mul_(levels / (levels - dropped))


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
        weights = drop(scores(queries, attended).softmax(-1), dropout)
        if few and not torch.is_grad_enabled():
            return _weighted_sums(weights, attended.values)
        return weights @ attended.values


def _weighted_sums(weights: Tensor, values: Tensor) -> Tensor:
    """Return `weights @ values`. Matrix libraries are slow on so few rows, and this is not."""
    images, heads, queries, slots = weights.shape
    rows, starts = _bags(images * heads, queries, slots)
    sums = F.embedding_bag(
        rows, values.flatten(0, 2), starts, mode="sum", per_sample_weights=weights.flatten()
    )
    return sums.unflatten(0, (images, heads, queries))


@lru_cache(maxsize=8)
def _bags(matrices: int, queries: int, slots: int) -> tuple[Tensor, Tensor]:
    rows = torch.arange(matrices * slots, dtype=torch.int32).view(matrices, 1, slots)
    rows = rows.expand(-1, queries, -1).reshape(-1).contiguous()
    return rows, torch.arange(0, len(rows), slots, dtype=torch.int32)
