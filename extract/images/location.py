"""Where an image's bytes are: a file's path, or a member of a tar or a Parquet file, as one string.

A string is small, and travels to any worker. A member's fields are joined by NUL, which no path
holds, with the tar's path first.
"""

import os
from pathlib import Path

from extract.store.record import SourceFile
from multiview_core.files.parquet import is_parquet_name
from multiview_core.files.tars import Member


def member_location(tar: str, name: str, member: Member) -> str:
    return "\0".join([tar, Path(name).suffix, *map(str, member)])


def parse_location(location: str) -> tuple[str, str, Member | None]:
    """Return the file to open, the image's suffix, and the member if that file is a tar."""
    if "\0" not in location:
        return location, Path(location).suffix, None
    tar, suffix, offset, size, checksum, group, problem = location.split("\0", 6)
    return tar, suffix, Member(int(offset), int(size), int(checksum), int(group), problem)


def stamp_of(location: str) -> SourceFile | None:
    """Return the image's size and its file's times, or None if it is not there."""
    path, _, member = parse_location(location)
    try:
        status = Path(path).stat()
    except OSError:
        return None
    if member is None:
        return source_file(status.st_size, status)
    fits = is_parquet_name(path) or member.offset + member.size <= status.st_size
    is_whole = fits and not member.problem
    return source_file(member.size, status) if is_whole else None


def source_file(size: int, status: os.stat_result, digest: str = "") -> SourceFile:
    return SourceFile(size, status.st_mtime_ns, digest, status.st_ctime_ns)
