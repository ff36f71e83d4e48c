"""The CPU back end: oneDNN, through operators that torch keeps private. No other file names them.

Stock layers lay their weights out anew at every call, and in fp32 `nn.Linear` goes to MKL, which is
slower on AMD's CPUs. These operators take weights that were packed once, and fuse an activation or
a residual sum into the product. Shapes: P rows, I inputs, O outputs.
"""

import platform
from functools import cache
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

Activation = Literal["none", "relu", "gelu", "gelu_tanh"]
Geometry = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]
"""A convolution's stride, padding, dilation and number of groups."""

_CPU_INFO = Path("/proc/cpuinfo")
_POST_OPS = {"gelu": ("gelu", [], "none"), "gelu_tanh": ("gelu", [], "tanh")}  # type: ignore[var-annotated]


def supports(dtype: torch.dtype) -> bool:
    """Whether the operators below should run here in this precision, be it only by emulation."""
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return False
    return _takes_bf16() if dtype == torch.bfloat16 else dtype != torch.float16


def has_bf16() -> bool:
    """Whether the CPU has bf16 instructions."""
    return _takes_bf16() if platform.machine() == "aarch64" else _has("avx512_bf16")


@cache
def has_fast_bf16() -> bool:
    """Whether bf16 beats fp32 here. AMD's instructions double the matrix rate, but Intel's about
    halve it, unless the CPU has AMX tiles as well."""
    if not has_bf16():
        return False
    return platform.machine() == "aarch64" or _has("amx_tile") or _is_amd()


def has_int8() -> bool:
    """Whether int8 beats fp32 here. AVX2 doubles the matrix rate, and VNNI doubles it again."""
    return _has("avx2") and supports(torch.int8)


def float_type(dtype: torch.dtype) -> torch.dtype:
    """Return the type of whatever is not quantised, in a network that runs in `dtype`."""
    if dtype != torch.int8:
        return dtype
    return torch.bfloat16 if has_fast_bf16() else torch.float32


def _is_amd() -> bool:
    return _CPU_INFO.exists() and "AuthenticAMD" in _CPU_INFO.read_text()


def _takes_bf16() -> bool:
    return getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", bool)()


def _has(instructions: str) -> bool:
    return getattr(torch.cpu, f"_is_{instructions}_supported", bool)()


def check_linear() -> None:
    """Raise an error unless the matrix product is right on a small example."""
    rows, weight = torch.arange(16.0, dtype=torch.float32).view(2, 2, 4)
    if not torch.equal(linear(rows, weight, weight[:, 0].clone()), rows @ weight.T + weight[:, 0]):
        raise RuntimeError("oneDNN's matrix product gives a wrong result")


def pack_linear(weight: Tensor, usual_rows: int) -> Tensor:
    """Lay [O, I] out for the product. The result serves any number of rows."""
    if weight.dtype == torch.int8:
        return torch.ops.onednn.qlinear_prepack(weight, [usual_rows, weight.shape[1]])
    if weight.dtype == torch.float32 and usual_rows > 512 and not _has("avx512"):
        return weight.detach().contiguous()  # for many rows, AVX2's packed product is the slower
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), usual_rows)


def linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none"
) -> Tensor:
    post_op = _POST_OPS.get(activation, (activation, [], ""))
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, *post_op)


def int8_linear(
    rows: Tensor, packed: Tensor, scales: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """Multiply uint8 rows by weights that have these scales [O], and return [P, O] of `dtype`."""
    zero = torch.zeros(1, dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise.default(
        rows, 1.0, 0, packed, scales, zero, bias, 1.0, 0, dtype, "none", [], ""
    )


@cache
def largest_int8_weight() -> int:
    """Without VNNI, pairs of products are added in 16 bits, which 8-bit weights would overflow."""
    rows = torch.full((16, 64), 255, dtype=torch.uint8)
    packed = pack_linear(torch.full((16, 64), 127, dtype=torch.int8), len(rows))
    sums = int8_linear(rows, packed, torch.ones(16), None, torch.float32)
    return 127 if (sums == 64 * 255 * 127).all() else 63


def pack_convolution(weight: Tensor, geometry: Geometry, input_shape: torch.Size) -> Tensor:
    stride, padding, *rest = geometry
    weight = weight.contiguous(memory_format=torch.channels_last)
    return torch.ops.mkldnn._reorder_convolution_weight(weight, padding, stride, *rest, input_shape)


def layout_of(packed: Tensor) -> bytes:
    return torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()


def convolution(
    x: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    relu: bool,
    onto: Tensor | None,
) -> Tensor:
    """Convolve a channels-last input. With `onto`, add the result to that in place, before ReLU."""
    (stride, padding, *rest), ops = geometry, torch.ops.mkldnn
    layer = x, packed, bias, padding, stride, *rest
    if onto is None:
        return ops._convolution_pointwise(*layer, "relu" if relu else "none", [], "")
    ending = "relu" if relu else None
    return ops._convolution_pointwise_.binary(onto, *layer, "add", None, ending, [], None)


def pack_int8_convolution(
    weight: Tensor, scales: Tensor, geometry: Geometry, input_shape: torch.Size
) -> Tensor:
    return torch.ops.onednn.qconv_prepack(weight, scales, 1, 0, *geometry, input_shape)


def int8_convolution(
    x: tuple[Tensor, float],
    weight: tuple[Tensor, Tensor],
    bias: Tensor | None,
    geometry: Geometry,
    relu: bool,
    onto: Tensor | None,
) -> Tensor:
    """As `convolution`, for a uint8 input and packed int8 weights, each with its scales."""
    operator, zeros = torch.ops.onednn.qconv2d_pointwise, torch.zeros(len(weight[1])).long()
    operands, ending = (*x, 0, *weight, zeros), ("relu" if relu else "none", [], "")  # type: ignore[var-annotated]
    layer = bias, *geometry, 1.0, 0, float_type(torch.int8)
    if onto is None:
        return operator(*operands, *layer, *ending)
    return operator.binary(*operands, onto, *layer, 1.0, 0, "sum", 1.0, *ending)
