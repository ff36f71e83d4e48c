"""meshed-memory-transformer's HDF5 files: the datasets `ID_features` and `ID_boxes`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from extract.store.foreign.item import ForeignImage, Loaded, as_regions, numbers, source_of
from multiview_core.errors import InputError
from multiview_core.jobs.progress import tracked

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FEATURES, _BOXES = "_features", "_boxes"


def is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE or path.suffix.lower() in (".h5", ".hdf5")


def read_hdf5(path: Path, title: str) -> Iterator[ForeignImage]:
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            f"Reading {path} needs h5py, which is the extra multiview-caption[hdf5]. "
            "Get it with: pip install h5py"
        ) from error
    source = source_of(path)
    try:
        with h5py.File(path, "r") as file:
            names = [name.removesuffix(_FEATURES) for name in file if name.endswith(_FEATURES)]
            if not names:
                raise InputError(
                    f"{path} has no dataset named ID{_FEATURES}, as the files of "
                    "meshed-memory-transformer have."
                )
            for name in tracked(title, names, len(names)):
                place = f"{name}{_FEATURES} in {path}"
                yield ForeignImage(name, place, source, partial(_load, file, name))
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} is cut, or is not an HDF5 file: {error}.") from error


def _load(file: Any, name: str) -> Loaded:
    try:
        features = numbers(file[name + _FEATURES][()], "features")
        boxes = numbers(file[name + _BOXES][()], "boxes") if name + _BOXES in file else None
    except (OSError, RuntimeError, KeyError, TypeError) as error:
        raise ValueError(f"it cannot be read ({error})") from error
    return as_regions(features, boxes), None
