"""Tar files, such as WebDataset shards, read in place: nothing is ever unpacked to disk."""

import os
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tarfile import BLOCKSIZE, RECORDSIZE
from typing import BinaryIO, NamedTuple

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

_LONGEST_PADDING = 1 << 20
_NAME = re.compile(r"\.(tar|tar\.(gz|bz2|xz|zst|lz4)|tgz|tbz2?|txz)\Z", re.IGNORECASE)
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18")
_HIDDEN = re.compile(r"(^|/)\._[^/]*\Z|__MACOSX/|@eaDir/")

COMPRESSED = "the tar is compressed, so it cannot be read in place; decompress it to a plain .tar"


class Member(NamedTuple):
    """The place of one file in a tar or a Parquet file, or the reason that it cannot be read."""

    offset: int = 0
    size: int = 0
    checksum: int = 0
    """The checksum of its header tells whether the tar has been rewritten since it was listed."""
    group: int = 0  # of Parquet's rows, within which `offset` counts rows
    problem: str = ""

    def read(self, tar: BinaryIO, limit: int | None = None) -> bytes:
        """Read the member's bytes, or the first `limit` of them, from the open tar."""
        if self.problem:
            raise InputError(self.problem)
        size = self.size if limit is None else min(self.size, limit)
        tar.seek(self.offset)
        content = tar.read(size)
        if len(content) < size or _header_crc(tar, self.offset) != self.checksum:
            raise InputError("its tar changed while the job ran; run the command again")
        return content


def is_tar_name(name: str) -> bool:
    return _NAME.search(name) is not None


def is_tar(path: Path) -> bool:
    """Tell whether a file is a tar, by its name or else by its first header."""
    if path.is_file():
        with suppress(OSError, tarfile.TarError), tarfile.open(path, "r:") as tar:
            return tar.next() is not None or is_tar_name(path.name)
    return is_tar_name(path.name)


def read_contents(path: str | Path) -> tuple[dict[str, Member], str]:
    """Return a tar's members, and what else it has lost. After damage, the next header is read.

    Names have no leading `/` or `./`. Folders and hidden files are left out.
    """
    problems: list[str] = []
    try:
        if (size := Path(path).stat().st_size) == 0:  # a named pipe too, which would hang `open`
            return {}, "the file is empty"
        with Path(path).open("rb") as file:
            if _COMPRESSED.match(file.peek()):
                return {}, COMPRESSED
            members = _members(file, size, problems)
    except OSError as error:
        return {}, f"the tar cannot be read: {error.strerror}"
    return members, "; ".join(problems[:3] + ["and more"] * (len(problems) > 3))


def _members(file: BinaryIO, size: int, problems: list[str]) -> dict[str, Member]:
    members, repeated = {}, []
    links: dict[str, str] = {}
    for info in _headers(file, size, problems):
        name = "/".join(part for part in info.name.split("/") if part not in ("", "."))
        if info.isdir() or not name or _HIDDEN.search(name):
            continue
        if name in members:
            repeated.append(name)
        members[name] = _member(info, file, size)
        links.pop(name, None)
        if info.issym() or info.islnk():
            folder = posixpath.dirname(name) if info.issym() else ""
            links[name] = posixpath.normpath(posixpath.join(folder, info.linkname))
    for name, target in links.items():
        members[name] = members.get(target, members[name])
    if repeated:
        problems.append(f"the tar repeats {show_keys(repeated)}, and only the last of each is read")
    return members


def _headers(file: BinaryIO, size: int, problems: list[str]) -> Iterator[tarfile.TarInfo]:
    """Yield every sound header, and add to `problems` each stretch that `tarfile` passed over."""
    start = 0
    while file.tell() < size:  # `tarfile` gives up where the header after a PAX header is damaged
        with suppress(tarfile.TarError, ValueError, OverflowError):
            tar = tarfile.TarFile(fileobj=file, ignore_zeros=True, encoding="utf-8")
            for info in tar:
                # `git archive` starts with a global header, and `cat` leaves padding between tars.
                is_first = start == 0 and tar.pax_headers
                is_next = info.offset % RECORDSIZE == 0 and _is_padding(file, start, info.offset)
                if start < info.offset and not (is_first or is_next):
                    problems.append(f"the tar is damaged from byte {start:,} to {info.offset:,}")
                start = tar.offset
                yield info
    if not _is_padding(file, start, size):
        lost = f"the tar is cut short or damaged, and lost all past byte {min(start, size):,}"
        problems.append(lost if start else "it is not a tar, or is damaged")


def _is_padding(file: BinaryIO, start: int, stop: int) -> bool:
    """Tars end in a few blocks of zeros. A download that stopped halfway may end in very many."""
    is_short = BLOCKSIZE <= stop - start <= _LONGEST_PADDING
    return is_short and not any(os.pread(file.fileno(), stop - start, start))


def _member(info: tarfile.TarInfo, file: BinaryIO, size: int) -> Member:
    if not info.isreg() or info.issparse():
        return Member(problem="it is neither a regular file in its tar nor a link to one there")
    if info.offset_data + info.size > size:
        return Member(problem="its tar is cut short in the middle of it")
    return Member(info.offset_data, info.size, _header_crc(file, info.offset_data))


def _header_crc(file: BinaryIO, offset: int) -> int:
    return zlib.crc32(os.pread(file.fileno(), BLOCKSIZE, offset - BLOCKSIZE))
