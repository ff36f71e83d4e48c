"""Bottom-up attention's TSV of 6 columns, and LXMERT's of 10. Arrays are base64."""

import base64
import binascii
import codecs
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from extract.store.foreign.item import Item, Loaded, image_size
from extract.store.record import Record, Regions, Source
from multiview_core.errors import InputError
from multiview_core.jobs.progress import track

BOTTOM_UP = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
LXMERT = (
    *("image_id", "image_h", "image_w", "objects_id", "objects_conf", "attrs_id", "attrs_conf"),
    *("num_boxes", "boxes", "features"),
)
_LAYOUTS = {len(layout): layout for layout in (BOTTOM_UP, LXMERT)}
_EXTRAS = {
    "labels": ("objects_id", "<i8"),
    "scores": ("objects_conf", "<f4"),
    "attributes": ("attrs_id", "<i8"),
    "attribute_scores": ("attrs_conf", "<f4"),
}
_LONGEST_ID = 4096


def read_tsv(path: Path, title: str) -> Iterator[Item]:
    status = path.stat()
    source, header, done = Source(status.st_size, status.st_mtime_ns), None, 0
    # Not the csv module: its limit on a field's length is global, and one stray quote would
    # swallow the rest of the file.
    with (
        path.open("rb") as raw,
        io.TextIOWrapper(raw, _encoding(path), "surrogateescape") as file,
        track(title, status.st_size, "bytes") as advance,
    ):
        try:
            for number, line in enumerate(file, 1):
                fields = [_unquoted(field) for field in line.rstrip().split("\t")]
                if names := _header(fields):
                    header = names
                elif any(fields):
                    load = partial(_parse, fields, header)
                    yield Item(_id(fields, header), f"line {number} of {path}", source, load)
                advance(raw.tell() - done)
                done = raw.tell()
        except UnicodeError as error:
            raise InputError(f"{path} is cut or damaged: {error}.") from error


def format_row(name: str, record: Record) -> bytes:
    """A line of bottom-up attention's 6 columns. Raises `ValueError` with the reason."""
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
    with path.open("rb") as file:
        head = file.read(4096)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head.startswith((b"\x1f\x8b", b"PK\3\4")):
        raise InputError(f"{path} is compressed. Unpack it, and import what it holds.")
    if b"\0" in head.partition(b"\n")[0]:
        raise InputError(
            f"{path} holds no features that can be imported. Give a TSV in UTF-8, an HDF5 file, "
            "or a folder of .npz or .npy files."
        )
    return "utf-8-sig"


def _unquoted(field: str) -> str:
    field = field.strip()
    if len(field) > 1 and field[0] == field[-1] == '"':
        return field[1:-1].replace('""', '"')
    return field


def _header(fields: Sequence[str]) -> list[str] | None:
    """The published files have no header. Where there is one, it gives the columns' order."""
    names = [field[:32].lower().replace("img_", "image_") for field in fields]
    return names if set(names).issuperset(BOTTOM_UP) else None


def _id(fields: Sequence[str], header: Sequence[str] | None) -> str:
    column = header.index("image_id") if header else 0
    name = fields[column] if column < len(fields) else ""
    is_row = len(fields) > 1 and len(name) <= _LONGEST_ID
    return name if is_row else name[:80]


def _parse(fields: Sequence[str], header: Sequence[str] | None) -> Loaded:
    names = header or _LAYOUTS.get(len(fields), ())
    if len(names) != len(fields):
        wanted = f"the header's {len(header)}" if header else "6 (bottom-up) or 10 (LXMERT)"
        raise ValueError(f"it has {len(fields)} tab-separated column(s), not {wanted}")
    row = dict(zip(names, fields, strict=True))
    if len(row["image_id"]) > _LONGEST_ID:
        raise ValueError(f"its id is longer than {_LONGEST_ID} characters")
    count, height, width = (_whole(row, name) for name in ("num_boxes", "image_h", "image_w"))
    if count < 1:
        raise ValueError("it has no regions")

    def array(name: str, dtype: str, each: int | None) -> np.ndarray:
        text = row[name]
        if text.startswith("b'") and text.endswith("'"):  # the Python 2 writer, run on Python 3
            text = text[2:-1]
        try:
            values = np.frombuffer(binascii.a2b_base64(text, strict_mode=True), dtype)
        except ValueError as error:
            raise ValueError(f"its {name} cannot be decoded ({error})") from error
        if len(values) % count or (each and len(values) != count * each):
            raise ValueError(f"its {name} has {len(values)} numbers, for {count} regions")
        return values.reshape(count, len(values) // count)

    extras = {
        field: array(name, dtype, 1)[:, 0]
        for field, (name, dtype) in _EXTRAS.items()
        if name in row
    }
    boxes, features = array("boxes", "<f4", 4), array("features", "<f4", None)
    return Regions(features, boxes, **extras), image_size(height, width)  # type: ignore[arg-type]


def _whole(row: dict[str, str], name: str) -> int:
    with suppress(ValueError):
        if (value := float(row[name])).is_integer() and value >= 0:
            return int(value)
    raise ValueError(f"its {name} is {row[name][:20]!r}, not a whole number")
