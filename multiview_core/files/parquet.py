"""Parquet files, with any images that they embed as Hugging Face's data sets do."""

import hashlib
import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from multiview_core.errors import InputError
from multiview_core.files.tars import Member, UnreadableMember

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
    """Return each row's image as a name, and a member whose offset is the first row that has it.

    Rows with the same bytes are one image. Its name is its file's, if no other image has that,
    or else the number of its first row.
    """
    first: dict[int, tuple[str, Member]] = {}
    rows: list[int] = []
    for batch in table.iter_batches(64, columns=image_columns(table)[:1]):
        for cell in batch.column(0).to_pylist():
            name, content = (cell or {}).get("path") or "", (cell or {}).get("bytes") or b""
            member = Member(len(rows), len(content), _checksum(content))
            rows.append(member.checksum if content else member.offset)
            first.setdefault(rows[-1], (Path(name).name, member))
    uses = Counter(name for name, _ in first.values())
    images = map(first.__getitem__, rows)
    return [(name if name and uses[name] == 1 else f"{at.offset:06d}", at) for name, at in images]


def list_embedded(path: str) -> dict[str, Member]:
    with open_parquet(path) as table:
        columns = image_columns(table)
        if len(columns) > 1:
            log.info("%s has several columns of images. Reading %r.", path, columns[0])
        return dict(embedded_images(table)) if columns else {}


def read_embedded(path: str, member: Member) -> bytes:
    if not member.size:
        raise UnreadableMember("its row holds no image")
    try:
        time = Path(path).stat().st_mtime_ns
        starts = _group_starts(path, time)
        group = bisect_right(starts, member.offset) - 1
        cell = _group(path, time, group)[member.offset - starts[group]].as_py()
    except (InputError, IndexError) as error:
        raise UnreadableMember(str(error).rstrip(".")) from error
    if _checksum(content := (cell or {}).get("bytes") or b"") != member.checksum:
        raise UnreadableMember("its Parquet file changed while the job ran; run the command again")
    return content


def _checksum(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:16])


@lru_cache(maxsize=1)
def _group_starts(path: str, time: int) -> list[int]:
    with open_parquet(path) as table:
        sizes = [table.metadata.row_group(n).num_rows for n in range(table.num_row_groups)]
    return list(accumulate(sizes[:-1], initial=0))


@lru_cache(maxsize=1)
def _group(path: str, time: int, group: int) -> Any:
    """Rows can only be read a group at a time, so the last group is kept for the next image."""
    with open_parquet(path) as table:
        return table.read_row_group(group, [f"{image_columns(table)[0]}.bytes"]).column(0)
