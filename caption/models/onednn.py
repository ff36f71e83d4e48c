"""oneDNN's matrix products, through operators that torch keeps private. This file alone calls them.

In fp32, `F.linear` goes to MKL, which is slower on AMD's CPUs. Shapes: P rows, I inputs, O outputs.
"""

import platform
from functools import cache

import torch
from torch import Tensor

_USUAL_ROWS = 128
"""A hint for the layout of packed weights, which serve any number of rows."""


@cache
def offers(dtype: torch.dtype) -> bool:
    """Whether this torch and this CPU have the product, found by trying it."""
    if not torch.backends.mkldnn.is_available() or platform.machine() not in ("x86_64", "AMD64"):
        return False
    try:
        if dtype == torch.int8:
            return _is_exact(63)
        ones = torch.ones(2, 64, dtype=dtype)
        return bool((product(ones, pack(ones)) == 64).all())
    except (AttributeError, RuntimeError, TypeError):
        return False


def has_bf16() -> bool:
    """Whether the CPU has the instructions. oneDNN also offers to emulate them, slowly."""
    return offers(torch.bfloat16) and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def pack(weight: Tensor) -> Tensor:
    """[O, I], in the blocks that the product reads."""
    if weight.dtype == torch.int8:
        return torch.ops.onednn.qlinear_prepack(weight, [_USUAL_ROWS, weight.shape[1]])
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(
        rows, weight, bias, "relu" if relu else "none", [], ""
    )


def int8_product(
    rows: Tensor,
    packed: Tensor,
    scales: Tensor,
    bias: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """[P, O] of `dtype`, from uint8 rows, and weights that have these scales [O]."""
    return torch.ops.onednn.qlinear_pointwise.default(
        rows, 1.0, 0, packed, scales, _zero(), bias, 1.0, 0, dtype, "none", [], ""
    )


@cache
def _zero() -> Tensor:
    return torch.zeros(1, dtype=torch.long)


@cache
def largest_int8_weight() -> int:
    """Without VNNI, pairs of products are added in 16 bits, which 8-bit weights would overflow."""
    return 127 if _is_exact(127) else 63


def _is_exact(weight: int) -> bool:
    rows = torch.full((16, 64), 255, dtype=torch.uint8)
    packed = pack(torch.full((16, 64), weight, dtype=torch.int8))
    return bool((int8_product(rows, packed, torch.ones(16)) == 64 * 255 * weight).all())
