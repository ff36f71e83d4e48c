"""Reading checkpoints without running their code, and loading all of a model or none of it."""

import codecs
import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
import torch
from torch import nn

from multiview_core.errors import InputError
from multiview_core.weights.download import is_web_page
from multiview_core.weights.search import checkpoint_files

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_WRAPPERS = ("model", "state_dict", "blobs")


def read_checkpoint(path: Path) -> dict[str, torch.Tensor]:
    """Read a model's tensors onto the CPU from a safetensors, PyTorch or detectron2 `.pkl` file.

    The format is told by content. Training state beside the model is left out.
    """
    if shards := checkpoint_files(path)[1:]:
        return dict(entry for shard in shards for entry in read_checkpoint(shard).items())
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read the weights {path}: {error.strerror}.") from error
    with file:
        try:
            return _model_tensors(_parse(path, file), path)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the parsers raise nearly every type on damaged input
            code = re.search(r"GLOBAL (\S+) (?:was not|whose)", str(error))
            if code and file.read(1):  # a file cut within a harmless name is refused alike
                raise InputError(
                    f"{path} was not loaded, because it would run code ({code[1]}). If you trust "
                    "the file, load it yourself and save only its tensors with torch.save."
                ) from error
            raise InputError(
                f"{path} is cut short, damaged or not a checkpoint ({path.stat().st_size:,} bytes)."
            ) from error


def load_strictly(
    module: nn.Module,
    tensors: Mapping[str, torch.Tensor],
    *,
    path: Path,
    view: str,
    ignore: Collection[str] = (),
    advice: str | None = None,
) -> None:
    """Fill `module`, or raise `InputError` if a tensor is missing, unexpected or misshapen.

    Names that match a shell pattern in `ignore`, and batch norms' step counters, may be absent
    from either side. A module built on the meta device adopts the tensors with no copy.
    `advice` replaces the error's last sentence, which says how to pass another file.
    """
    wanted = module.state_dict()
    if faults := _mismatches(wanted, tensors, optional=(*ignore, "*num_batches_tracked")):
        advice = f"Pass the right file as --weights {view}=PATH." if advice is None else advice
        raise InputError(f"{path} does not hold the tensors of {view}: {faults}. {advice}".strip())
    module.load_state_dict(
        {name: tensors[name].to(wanted[name].dtype) for name in wanted if name in tensors},
        strict=False,  # checked above, with the exceptions that `ignore` allows
        assign=any(tensor.is_meta for tensor in wanted.values()),
    )


def _mismatches(
    wanted: Mapping[str, torch.Tensor], found: Mapping[str, torch.Tensor], optional: Collection[str]
) -> str:
    """Say which tensors are missing, unexpected or misshapen. The text is empty if none is."""

    def required(names: Collection[str]) -> list[str]:
        return sorted(n for n in names if not any(fnmatchcase(n, glob) for glob in optional))

    faults = {
        "missing": required(wanted.keys() - found.keys()),
        "unexpected": required(found.keys() - wanted.keys()),
        "of the wrong shape": [
            f"{name} is {list(found[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in found and found[name].shape != tensor.shape
        ],
    }
    return ", ".join(
        f"{len(names)} {fault} ({'; '.join(names[:3])}{'; …' if len(names) > 3 else ''})"
        for fault, names in faults.items()
        if names
    )


def _parse(path: Path, file: BinaryIO) -> Any:
    head = file.read(1024)
    file.seek(0)
    if head[4:9] == b"\0\0\0\0{":  # the high bytes of the header's length, then its JSON
        return safetensors.torch.load_file(path)
    if is_web_page(head):
        raise InputError(f"{path} is a web page, not a checkpoint.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not a checkpoint. Run `git lfs pull`.")
    if not head.startswith(_ZIP_MAGIC) and _LEGACY_MAGIC not in head[:32]:
        return _ArrayUnpickler(file, encoding="latin1").load()
    stand_ins: list[Any] = [(kind, name) for name, kind in _NUMPY.items()]
    # torch.load remarks on files that it then either reads or refuses with an error.
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(file, map_location="cpu", weights_only=True)


class _Pickled:
    """Stands in for NumPy's builders, and only keeps what it is given.

    The real ones would build arrays of objects from raw bytes, which are then pointers.
    """

    def __init__(self, *arguments: Any) -> None:
        self.arguments: Any = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Dtype(_Pickled):
    def plain(self) -> np.dtype | None:
        """Return the real type, or None if it is not a type of numbers."""
        if not re.fullmatch(r"b1|[iu][1248]|f[248]", self.arguments[0]):
            return None
        return np.dtype(self.arguments[0]).newbyteorder(self.state[1])


class _Array(_Pickled):
    def tensor(self) -> torch.Tensor | None:
        if self.state is None:  # protocol 5, where the order "K" comes with the axes' order
            content, dtype, shape, order, *axes = self.arguments
        else:
            *_, shape, dtype, is_fortran, content = self.state
            order, axes = "F" if is_fortran else "C", []
        if (plain := dtype.plain()) is None:
            return None
        content = content.encode("latin1") if isinstance(content, str) else content  # Python 2
        array = np.frombuffer(content, plain).reshape(shape, order="F" if order == "F" else "C")
        array = array.transpose(*axes) if order == "K" else array
        return torch.from_numpy(array.astype(plain.newbyteorder("=")))


# Under the names of NumPy 1 and of NumPy 2.
_NUMPY = {"numpy.ndarray": _Pickled, "numpy.dtype": _Dtype} | {
    f"numpy.{core}.{name}": kind
    for core in ("core", "_core")
    for name, kind in (
        ("multiarray._reconstruct", _Array),
        ("multiarray.scalar", _Pickled),
        ("numeric._frombuffer", _Array),
    )
}


class _ArrayUnpickler(pickle.Unpickler):
    """Builds plain containers and stand-ins for NumPy's arrays, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"collections.OrderedDict": OrderedDict, "_codecs.encode": codecs.encode}
        try:
            return (allowed | _NUMPY)[f"{module}.{name}"]
        except KeyError:  # worded as torch words it, so that one pattern finds both
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} was not allowed") from None


def _model_tensors(content: Any, path: Path) -> dict[str, torch.Tensor]:
    entries = content if isinstance(content, Mapping) else {}
    for wrapper in _WRAPPERS:
        if isinstance(entries.get(wrapper), Mapping):
            return _model_tensors(entries[wrapper], path)
    tensors = {}
    for name, entry in entries.items():
        if torch.is_tensor(value := entry.tensor() if isinstance(entry, _Array) else entry):
            tensors[str(name)] = value.detach()
    if not tensors:
        raise InputError(f"{path} holds no named tensors, so it is not a model's checkpoint.")
    return tensors
