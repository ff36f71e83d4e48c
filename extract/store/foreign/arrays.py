"""One `.npz` or `.npy` file per image. Nothing is ever unpickled."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from extract.store.foreign.item import (
    ForeignImage,
    Loaded,
    as_regions,
    image_size,
    numbers,
    source_of,
)
from extract.store.record import Record
from multiview_core.errors import InputError
from multiview_core.files.paths import walk_files
from multiview_core.jobs.progress import tracked

SUFFIXES = (".npz", ".npy")
_FEATURES = ("x", "feat", "features", "arr_0")
_BOXES = ("bbox", "boxes")
_COUNTS = ("num_bbox", "num_boxes")
_WANTED = (*_FEATURES, *_BOXES, *_COUNTS, "image_h", "image_w")
_LIKELY_WIDTH = 512


def read_arrays(path: Path, title: str) -> Iterator[ForeignImage]:
    """Yield a folder's files, or one file. An id is a path below the folder, less its suffix."""
    folder, files = path.parent, [path.name]
    if path.is_dir():
        folder, files = path, [file for file in walk_files(path) if file.lower().endswith(SUFFIXES)]
    if not files:
        raise InputError(
            f"{path} holds no .npz or .npy files. To import TSV or HDF5, name the files themselves."
        )
    # ImageCaptioning.pytorch keeps the boxes of NAME_att/ID.npz in NAME_box/ID.npy.
    whole = str(folder.absolute())
    box_folder = Path(whole.removesuffix("_att") + "_box") if whole.endswith("_att") else None
    for relative in tracked(title, files, len(files)):
        file, name = folder / relative, relative[:-4]
        boxes = box_folder / f"{name}.npy" if box_folder else None
        yield ForeignImage(name, str(file), source_of(file), partial(_load, file, boxes))


def encode_npz(record: Record, *, transposed: bool, comment: bytes) -> bytes:
    """Encode a record as DDPN reads it, or with `transposed`, as MCAN does."""
    regions = record.regions
    features = regions.features.T if transposed else regions.features
    arrays = {"x": features.astype("<f4", order="C"), "num_bbox": np.array(len(regions))}
    if regions.boxes is not None:
        arrays["bbox"] = regions.boxes
    if record.image_size is not None:
        arrays["image_h"], arrays["image_w"] = map(np.array, record.image_size)
    # As `np.savez_compressed`, which offers neither the fastest level nor a comment.
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = comment
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def _read(file: Path) -> dict[str, np.ndarray]:
    """Read the arrays that an import uses. A lone array is named as `np.savez` would name it."""
    try:
        with file.open("rb") as stream:
            if not stream.read(6).startswith((b"PK", b"\x93NUMPY")):
                raise ValueError("it is not a NumPy file")
            stream.seek(0)
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, np.ndarray):
                found = {"arr_0": content}
            else:
                found = {name: content[name] for name in _WANTED if name in content.files}
    except Exception as error:  # zipfile, zlib and NumPy's header parser raise a dozen kinds
        if "allow_pickle" in str(error):
            raise ValueError("it holds pickled objects, which are never loaded") from error
        raise ValueError(f"it cannot be read ({error})") from error
    return {name: numbers(array, name) for name, array in found.items()}


def _load(file: Path, box_file: Path | None) -> Loaded:
    arrays = _read(file)
    features, boxes = _first(arrays, _FEATURES), _first(arrays, _BOXES)
    if features is None:
        raise ValueError("it has no array named x, feat or features")
    if boxes is None and box_file is not None and box_file.exists():
        boxes = _first(_read(box_file), (*_BOXES, "arr_0"))
    count = _whole(arrays, _COUNTS) or (len(boxes) if boxes is not None and boxes.ndim else 0)
    if features.ndim == 2:
        features = _regions_first(features, count, may_be_transposed="x" in arrays)
    size = image_size(_whole(arrays, ("image_h",)), _whole(arrays, ("image_w",)))
    return as_regions(features, boxes), size


def _regions_first(features: np.ndarray, count: int, may_be_transposed: bool) -> np.ndarray:
    """Undo MCAN's [width, regions]. The `count` of regions is 0 where the file doesn't give it."""
    rows, columns = features.shape
    if not count and may_be_transposed and rows > columns and rows >= _LIKELY_WIDTH:
        raise ValueError(f"its x is {rows} by {columns}; add num_bbox to tell which is which")
    if count not in (0, rows, columns):
        raise ValueError(f"its features are {rows} by {columns}, for {count} regions")
    return features if count in (0, rows) else features.T


def _first(arrays: Mapping[str, np.ndarray], names: tuple[str, ...]) -> np.ndarray | None:
    return next((arrays[name] for name in names if name in arrays), None)


def _whole(arrays: Mapping[str, np.ndarray], names: tuple[str, ...]) -> int:
    """Return the whole number under the first of `names`, or 0 if there is none."""
    if (array := _first(arrays, names)) is None:
        return 0
    if array.size != 1 or not float(array.item()).is_integer():
        raise ValueError(f"its {names[0]} is not one whole number")
    return int(array.item())
