"""Bottom-up attention's TSV of 6 columns, and LXMERT's of 10. Arrays are base64."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from extract.store.foreign.item import ForeignImage, Loaded, image_size, source_of
from extract.store.record import Record, Regions
from multiview_core.errors import InputError
from multiview_core.jobs.progress import track

BOTTOM_UP = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
LXMERT = (
    *("image_id", "image_h", "image_w", "objects_id", "objects_conf", "attrs_id", "attrs_conf"),
    *("num_boxes", "boxes", "features"),
)
_LAYOUTS = {len(layout): layout for layout in (BOTTOM_UP, LXMERT)}
# For each field of `Regions`: its column, its type there, and its shape for one region.
_ARRAYS = {
    "boxes": ("boxes", "<f4", (4,)),
    "features": ("features", "<f4", (-1,)),
    "labels": ("objects_id", "<i8", ()),
    "scores": ("objects_conf", "<f4", ()),
    "attributes": ("attrs_id", "<i8", ()),
    "attribute_scores": ("attrs_conf", "<f4", ()),
}


def read_tsv(path: Path, title: str) -> Iterator[ForeignImage]:
    """Yield a file's rows, without the csv module.

    Its limit on a field's length is global, and one stray quote would swallow the rest of a file.
    """
    source, header = source_of(path), None
    with (
        path.open(encoding=_encoding(path), errors="surrogateescape") as file,
        track(title, source.size, "bytes") as advance,
    ):
        try:
            for number, line in enumerate(file, 1):
                fields = [_unquoted(field) for field in line.rstrip().split("\t")]
                if names := _header(fields):
                    header = names
                elif any(fields):
                    place, load = f"line {number} of {path}", partial(_parse, fields, header)
                    yield ForeignImage(_id(fields, header), place, source, load)
                advance(len(line))
        except UnicodeError as error:
            raise InputError(f"{path} is cut or damaged: {error}.") from error


def format_row(name: str, record: Record) -> bytes:
    """Return a line of bottom-up attention's 6 columns, or raise `ValueError` with the reason."""
    regions, (height, width) = record.regions, record.image_size or (0, 0)
    if regions.boxes is None:
        raise ValueError("it has no boxes, which a TSV needs")
    if any(character in name for character in "\t\r\n"):
        raise ValueError("its key holds a tab or a line break")
    if '"' in name or name != name.strip():
        name = '"' + name.replace('"', '""') + '"'
    head = f"{name}\t{width}\t{height}\t{len(regions)}".encode("utf-8", "surrogateescape")
    arrays = (
        base64.b64encode(a.astype("<f4").tobytes()) for a in (regions.boxes, regions.features)
    )
    return b"\t".join([head, *arrays]) + b"\n"


def _encoding(path: Path) -> str:
    """Tell the encoding from the first bytes, because the file is too large to decode at once."""
    with path.open("rb") as file:
        head = file.read(4096)
    encoding = json.detect_encoding(head)
    if head.startswith((b"\x1f\x8b", b"PK\3\4")):
        raise InputError(f"{path} is compressed. Unpack it, and import what it holds.")
    if "\0" in head.decode(encoding, "replace").partition("\n")[0]:
        raise InputError(
            f"{path} holds no features that can be imported. Give a TSV in UTF-8, an HDF5 file, "
            "or a folder of .npz or .npy files."
        )
    return encoding


def _unquoted(field: str) -> str:
    field = field.strip()
    if len(field) > 1 and field[0] == field[-1] == '"':
        return field[1:-1].replace('""', '"')
    return field


def _header(fields: Sequence[str]) -> list[str] | None:
    """Return the columns' names if this line is a header. The published files have none."""
    names = [field[:32].lower().replace("img_", "image_") for field in fields]
    return names if set(names).issuperset(BOTTOM_UP) else None


def _id(fields: Sequence[str], header: Sequence[str] | None) -> str:
    """Return a row's id. A line too short to be a row is named by its first characters."""
    if len(fields) < len(header or BOTTOM_UP):
        return fields[0][:80]
    return fields[header.index("image_id") if header else 0]


def _parse(fields: Sequence[str], header: Sequence[str] | None) -> Loaded:
    names = header or _LAYOUTS.get(len(fields), ())
    if len(names) != len(fields):
        wanted = f"the header's {len(header)}" if header else "6 (bottom-up) or 10 (LXMERT)"
        raise ValueError(f"it has {len(fields)} tab-separated column(s), not {wanted}")
    row = dict(zip(names, fields, strict=True))
    count, height, width = (_whole(row, name) for name in ("num_boxes", "image_h", "image_w"))
    if count < 1:
        raise ValueError("it has no regions")
    arrays: dict[str, Any] = {
        field: _array(row, column, dtype, count, shape)
        for field, (column, dtype, shape) in _ARRAYS.items()
        if column in row
    }
    return Regions(**arrays), image_size(height, width)


def _array(
    row: dict[str, str], column: str, dtype: str, count: int, shape: tuple[int, ...]
) -> np.ndarray:
    text = row[column]
    if text.startswith("b'") and text.endswith("'"):  # the Python 2 writer, run on Python 3
        text = text[2:-1]
    try:
        values = np.frombuffer(base64.b64decode(text, validate=True), dtype)
    except ValueError as error:
        raise ValueError(f"its {column} cannot be decoded ({error})") from error
    try:
        return values.reshape(count, *shape)
    except ValueError:
        raise ValueError(f"its {column} has {len(values)} numbers, for {count} regions") from None


def _whole(row: dict[str, str], name: str) -> int:
    with suppress(ValueError):
        if (value := float(row[name])).is_integer() and value >= 0:
            return int(value)
    raise ValueError(f"its {name} is {row[name][:20]!r}, not a whole number")
