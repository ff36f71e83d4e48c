"""The device that a job runs on, together with its precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass

import torch

from multiview_core.errors import InputError
from multiview_core.speed import asked_precision, onednn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8}
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Hardware:
    device: torch.device = CPU
    dtype: torch.dtype = torch.float32
    default_precision: bool = False
    """Whether the user left the precision open, so that a view may choose a safer one."""

    @classmethod
    def choose(cls, device: str | None, precision: str | None) -> "Hardware":
        """Follow `--device` and `--precision`. The default is bf16 where that is faster."""
        chosen = choose_device(device)
        if chosen.type == "cuda":
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            has_bf16 = chosen.type == "cpu" and onednn.has_fast_bf16()
        asked, default = asked_precision(precision), "bf16" if has_bf16 else "fp32"
        if asked == "bf16" and chosen.type == "cuda" and not has_bf16:
            raise InputError("This GPU has no bf16. Use --precision fp16 or fp32.")
        if asked == "int8" and not (chosen.type == "cpu" and onednn.has_int8()):
            lack = "this one lacks them" if chosen.type == "cpu" else f"the device is {chosen.type}"
            raise InputError(
                f"int8 needs an x86 CPU with AVX2 instructions, and {lack}. "
                f"Use --precision {default}."
            )
        return cls(chosen, DTYPES[asked or default], default_precision=asked is None)


def gpu_count() -> int:
    """Count the GPUs that work. torch's own count includes those whose driver is too old."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(name: str | None) -> torch.device:
    """Return the device that `--device` names, or else the best one present."""
    present = {"cuda": gpu_count(), "mps": int(torch.backends.mps.is_available())}
    if name is None or name == "auto":
        return torch.device(next((kind for kind, count in present.items() if count), "cpu"))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"--device is cpu, cuda, cuda:N or mps, not {name!r}.") from None
    if device.type != "cpu" and (device.index or 0) >= present.get(device.type, 0):
        raise InputError(f"There is no device {name} here. Leave --device out, or use cpu.")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


@contextmanager
def autocast(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Run a block in a precision. int8 needs no casts, as its layers convert their own inputs."""
    mixed = dtype not in (torch.float32, torch.int8)
    with (
        torch.autocast(device.type, dtype if mixed else None, enabled=mixed),
        _tamed_cudnn() if device.type == "cuda" else nullcontext(),
    ):
        yield


@contextmanager
def _tamed_cudnn() -> Iterator[None]:
    """Turn off two of cuDNN's defaults in a block.

    It convolves fp32 in TF32, which keeps 10 bits of 23. And its attention, which torch prefers on
    Hopper GPUs, builds a plan for each new shape, while our shapes change with every batch.
    """
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    with ExitStack() as stack:
        stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        # torch refuses to read this once a program has chosen each operator's precision itself.
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        yield


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to the device, without waiting for the work that is queued on a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
