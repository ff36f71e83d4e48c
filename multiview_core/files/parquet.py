"""Parquet files, with any images that they embed as Hugging Face's data sets do."""

import logging
import zlib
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
        raise InputError(
            f"{path} is no Parquet file, or is damaged or unreadable: {error}"
        ) from error


def image_columns(table: Any) -> list[str]:
    """Return the columns of `{bytes, path}`, with any named `image` first. The first is read."""
    paths = {table.schema.column(number).path for number in range(len(table.schema))}
    found = (it for it in table.schema_arrow.names if {f"{it}.bytes", f"{it}.path"} <= paths)
    return sorted(found, key=lambda name: name != "image")


def image_names(table: Any, column: str) -> list[str]:
    """Name each row's image by its file's name, or by the row's number if that is not unique."""
    cells = table.read([f"{column}.path"]).column(column).to_pylist()
    names = [Path((cell or {}).get("path") or "").name for cell in cells]
    uses = Counter(names)
    return [name if name and uses[name] == 1 else f"{row:06d}" for row, name in enumerate(names)]


def list_embedded(path: str) -> dict[str, Member]:
    """List the embedded images. A member's offset is its row, and its checksum is of its bytes."""
    with open_parquet(path) as table:
        if not (columns := image_columns(table)):
            return {}
        column, *others = columns
        if others and column != "image":
            log.warning(
                "%s has several columns of images. %r is read, as none is named 'image'.",
                path,
                column,
            )
        names = image_names(table, column)
        batches = table.iter_batches(64, columns=[f"{column}.bytes"])
        contents = (it for batch in batches for it in _contents(batch.column(0)))
        return {
            name: Member(row, len(content), zlib.crc32(content))
            for row, (name, content) in enumerate(zip(names, contents, strict=True))
        }


def read_embedded(path: str, member: Member) -> bytes:
    if not member.size:
        raise UnreadableMember("its row holds no image")
    try:
        time = Path(path).stat().st_mtime_ns
        starts = _group_starts(path, time)
        group = bisect_right(starts, member.offset) - 1
        (content,) = _contents(_group(path, time, group).slice(member.offset - starts[group], 1))
    except (InputError, ValueError) as error:
        raise UnreadableMember(str(error).rstrip(".")) from error
    if zlib.crc32(content) != member.header_crc:
        raise UnreadableMember("its Parquet file changed while the job ran; run the command again")
    return content


def _contents(cells: Any) -> list[bytes]:
    return [(cell or {}).get("bytes") or b"" for cell in cells.to_pylist()]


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
