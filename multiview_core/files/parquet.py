"""Parquet files, with any images that they embed as Hugging Face's data sets do."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from multiview_core.errors import InputError
from multiview_core.files.tars import Member

log = logging.getLogger(__name__)


def is_parquet_name(name: str | Path) -> bool:
    return str(name).lower().endswith(".parquet")


@contextmanager
def open_parquet(path: str | Path) -> Iterator[Any]:
    """Yield pyarrow's `ParquetFile`. A failure to read, in the block too, is an `InputError`."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"Reading {path} needs pyarrow: `pip install pyarrow`.") from None
    try:
        with Path(path).open("rb") as file:  # given a name, pyarrow might take it for a URL
            yield pyarrow.parquet.ParquetFile(file)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} is no Parquet file, or is damaged: {error}") from error


def image_columns(table: Any) -> list[str]:
    """Return the columns of `{bytes, path}`, with any named `image` first. The first is read."""
    paths = {table.schema.column(number).path for number in range(len(table.schema))}
    names = table.schema_arrow.names
    found = (name for name in names if {f"{name}.bytes", f"{name}.path"} <= paths)
    return sorted(found, key=lambda name: name != "image")


def embedded_images(table: Any) -> list[tuple[str, Member]]:
    """Return each row's image as a name, and the place of the first row that has it.

    Rows with the same bytes are one image. Its name is its file's, if no other image has that,
    or else the number of its first row.
    """
    first: dict[int, tuple[str, int, Member]] = {}
    rows: list[int] = []
    for group in range(table.num_row_groups):
        batches = table.iter_batches(64, [group], image_columns(table)[:1])
        cells = (cell or {} for batch in batches for cell in batch.column(0).to_pylist())
        for row, cell in enumerate(cells):
            name, content = Path(cell.get("path") or "").name, cell.get("bytes") or b""
            member = Member(row, len(content), _checksum(content), group)
            rows.append(member.checksum if content else len(rows))
            first.setdefault(rows[-1], (name, len(rows) - 1, member))
    uses = Counter(name for name, _, _ in first.values())
    images = map(first.__getitem__, rows)
    return [(name if name and uses[name] == 1 else f"{n:06d}", at) for name, n, at in images]


def list_embedded(path: str) -> dict[str, Member]:
    with open_parquet(path) as table:
        if len(columns := image_columns(table)) > 1:
            log.info("%s has several columns of images. Reading %r.", path, columns[0])
        return dict(embedded_images(table)) if columns else {}


def read_embedded(path: str, member: Member) -> bytes:
    if not member.size:
        raise InputError("its row holds no image")
    with suppress(IndexError):
        cell = _group(path, Path(path).stat().st_mtime_ns, member.group)[member.offset].as_py()
        if _checksum(content := (cell or {}).get("bytes") or b"") == member.checksum:
            return content
    raise InputError("its Parquet file changed while the job ran; run the command again")


def _checksum(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:16])


@lru_cache(maxsize=1)
def _group(path: str, time: int, group: int) -> Any:
    """Rows can only be read a group at a time, so the last group is kept for the next image."""
    with open_parquet(path) as table:
        return table.read_row_group(group, [f"{image_columns(table)[0]}.bytes"]).column(0)
