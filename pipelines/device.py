"""Choosing the device and the precision that a job runs with."""

import os
from typing import TYPE_CHECKING

from multiview_core.errors import InputError
from multiview_core.jobs.cores import usable_cores
from pipelines.heap import keep_freed_memory

if TYPE_CHECKING:
    import torch

PRECISIONS = ("fp32", "bf16", "fp16", "int8")
PRECISION_VARIABLE = "MULTIVIEW_CAPTION_PRECISION"


def choose_device(name: str | None) -> "torch.device":
    """The device named, or else the best one present."""
    import torch

    if "OMP_NUM_THREADS" not in os.environ:  # torch ignores a container's CPU limit
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    keep_freed_memory()
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if name is None or name == "auto":
        return torch.device(next((kind for kind, count in present.items() if count), "cpu"))
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"--device is cpu, cuda, cuda:N or mps, not {name!r}.") from None
    if device.type != "cpu" and (device.index or 0) >= present.get(device.type, 0):
        raise InputError(f"There is no device {name} here. Leave --device out, or use cpu.")
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    return device


def local_rank() -> int | None:
    """This process's number on its machine, if it is one of several that `torchrun` started."""
    several = "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    return int(os.environ["LOCAL_RANK"]) if several else None


def choose_own_device(name: str | None) -> "torch.device":
    """As `choose_device`, but under `torchrun` each process takes a GPU of its own."""
    import torch

    if (rank := local_rank()) is None:
        return choose_device(name)
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", rank + 1))
    if (gpus := torch.cuda.device_count()) and name in (None, "auto", "cuda"):
        if processes > gpus:
            raise InputError(
                f"torchrun started {processes} processes on a machine with {gpus} GPU(s). Use "
                f"--nproc-per-node {gpus}, or --device cpu."
            )
        name = f"cuda:{rank}"
    elif name and name.startswith("cuda:") and processes > 1:
        raise InputError(
            f"{processes} processes cannot share --device {name}. Leave it out, and choose GPUs "
            "with CUDA_VISIBLE_DEVICES."
        )
    device = choose_device(name)
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Several processes cannot train on {device.type}. Use --device cpu.")
    return device


def asked_precision(name: str | None) -> str | None:
    """The precision that the user chose, by `--precision` or else by the variable."""
    chosen = name or os.environ.get(PRECISION_VARIABLE) or None
    if chosen not in (None, *PRECISIONS):
        source = "--precision" if name else f"${PRECISION_VARIABLE}"
        raise InputError(f"{source} is one of {', '.join(PRECISIONS)}, not {chosen!r}.")
    return chosen


def choose_precision(name: str | None, device: "torch.device") -> "torch.dtype":
    """The precision asked for, or else bf16 where the hardware has it and fp32 anywhere else."""
    import torch

    from extract.tuning import processor

    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = device.type == "cpu" and processor.has_bf16()
    name = asked_precision(name) or ("bf16" if has_bf16 else "fp32")
    if name == "bf16" and device.type == "cuda" and not has_bf16:
        raise InputError("This GPU has no bf16. Use --precision fp16 or fp32.")
    if name == "int8" and not (device.type == "cpu" and processor.has_int8()):
        lack = "this one lacks them" if device.type == "cpu" else f"the device is {device.type}"
        raise InputError(
            f"int8 needs a CPU with AVX-512 VNNI instructions, and {lack}. "
            f"Use --precision {'bf16' if has_bf16 else 'fp32'}."
        )
    floats = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
    return torch.int8 if name == "int8" else floats[name]
