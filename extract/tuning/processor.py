"""What this CPU and this build of torch offer. torch says so only through private names."""

import platform

import torch

_FLOAT_OPS = (
    "_convolution_pointwise",
    "_convolution_pointwise_",
    "_get_mkldnn_serialized_md",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
)
_INT8_OPS = ("qconv_prepack", "qconv2d_pointwise")


def has_bf16() -> bool:
    if platform.machine() == "aarch64":  # on x86, oneDNN also says yes where it would emulate
        return _onednn_takes_bf16()
    return _has("avx512_bf16")


def has_int8() -> bool:
    """Without VNNI, sums of int8 products saturate, and are hardly faster than fp32's."""
    return _has("vnni") and _has_onednn() and all(hasattr(torch.ops.onednn, n) for n in _INT8_OPS)


def can_pack(dtype: torch.dtype) -> bool:
    """Whether oneDNN's layers with packed weights run here in this precision."""
    if dtype == torch.int8:
        return has_int8()
    return _has_onednn() and (
        dtype == torch.float32 or (dtype == torch.bfloat16 and _onednn_takes_bf16())
    )


def float_type(dtype: torch.dtype) -> torch.dtype:
    """What passes between layers. For int8, it is also the type of the layers that stay float."""
    if dtype != torch.int8:
        return dtype
    return torch.bfloat16 if has_bf16() else torch.float32


def _has_onednn() -> bool:
    built = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
    return built and all(hasattr(torch.ops.mkldnn, name) for name in _FLOAT_OPS)


def _onednn_takes_bf16() -> bool:
    probe = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", None)
    return torch.backends.mkldnn.is_available() and probe is not None and probe()


def _has(instructions: str) -> bool:
    probe = getattr(torch.cpu, f"_is_{instructions}_supported", None)
    return probe is not None and probe()
