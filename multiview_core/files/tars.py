"""Tar files, such as WebDataset shards, read in place: nothing is ever unpacked to disk."""

import os
import posixpath
import re
import stat
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from multiview_core.files.keys import show_keys

_BLOCK = tarfile.BLOCKSIZE
_MAGIC, _MAGIC_AT = b"ustar", 257
_LONGEST_PADDING = 1 << 20
_NAME = re.compile(r"\.(tar|tar\.(gz|bz2|xz|zst|lz4)|tgz|tbz2?|txz)\Z", re.IGNORECASE)
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18")

COMPRESSED = "the tar is compressed, so it cannot be read in place; decompress it to a plain .tar"


class UnreadableMember(Exception):
    """The message is the reason."""


class Member(NamedTuple):
    offset: int = 0
    size: int = 0
    header_crc: int = 0
    """Of the block before the data, which tells whether the tar has been rewritten since."""
    problem: str = ""
    """Why it cannot be read."""

    def read(self, descriptor: int, limit: int | None = None) -> bytes:
        """Its bytes, or the first `limit` of them, from the open tar."""
        if self.problem:
            raise UnreadableMember(self.problem)
        size = self.size if limit is None else min(self.size, limit)
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            file.seek(self.offset)
            content = file.read(size)
        if len(content) < size or _header_crc(descriptor, self.offset) != self.header_crc:
            raise UnreadableMember("its tar changed while the job ran; run the command again")
        return content


@dataclass
class Contents:
    members: dict[str, Member] = field(default_factory=dict)
    """By name, without a leading `/` or `./`. Folders and hidden files are left out."""
    problem: str = ""
    """What the tar has lost beyond the members that have a problem of their own."""


def is_tar_name(name: str) -> bool:
    return _NAME.search(name) is not None


def is_tar(path: Path) -> bool:
    """By its name, or else by its first header."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_BLOCK)
    except OSError:
        head = b""
    return is_tar_name(path.name) or (head.startswith(_MAGIC, _MAGIC_AT) and b"\0" in head[:100])


def read_contents(path: str | Path) -> Contents:
    """The members of a tar. After a damaged stretch, reading goes on at the next sound header."""
    contents, problems, repeated = Contents(), [], []
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            return Contents(problem="the tar is not a regular file")
        with Path(path).open("rb") as file:
            if _COMPRESSED.match(file.read(8)):
                return Contents(problem=COMPRESSED)
            end = os.fstat(file.fileno()).st_size
            links: dict[str, str] = {}
            for info in _headers(file, end):
                if isinstance(info, str):
                    problems.append(info)
                elif not info.isdir() and (name := _plain(info.name)) and not _is_hidden(name):
                    if name in contents.members:
                        repeated.append(name)
                    contents.members[name] = _member(info, file.fileno(), end)
                    links.pop(name, None)
                    if info.issym() or info.islnk():
                        folder = posixpath.dirname(name) if info.issym() else ""
                        links[name] = posixpath.normpath(posixpath.join(folder, info.linkname))
            for name, target in links.items():
                contents.members[name] = contents.members.get(target, contents.members[name])
    except OSError as error:
        problems.insert(0, f"the tar cannot be read: {error.strerror}")
    if repeated:
        problems.append(f"the tar repeats {show_keys(repeated)}, and only the last of each is read")
    contents.problem = "; ".join(problems[:3] + ["and more"] * (len(problems) > 3))
    return contents


def _headers(file: BinaryIO, end: int) -> Iterator[tarfile.TarInfo | str]:
    """Each sound header, and a description of each stretch that has none."""
    start = 0
    while True:
        file.seek(start)
        try:
            tar = tarfile.TarFile(fileobj=file, encoding="utf-8")
            while (info := tar.next()) and info.size >= 0 and tar.offset > start:
                start = tar.offset
                yield info
                if start >= end:
                    break
        except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError):
            pass
        following = _next_header(file, start + _BLOCK, end)
        if not _is_end_mark(file, start, following):
            if following < end:
                yield f"the tar is damaged from byte {start:,} to {following:,}, and lost that part"
            elif start:
                yield f"the tar is cut short or damaged, and lost all past byte {min(start, end):,}"
            else:
                yield "it is not a tar, or is damaged" if end else "the file is empty"
        if following >= end:
            return
        start = following


def _next_header(file: BinaryIO, start: int, end: int) -> int:
    for position in range(start, end, _LONGEST_PADDING):
        file.seek(position)
        chunk = file.read(_LONGEST_PADDING)
        for at in range(0, len(chunk), _BLOCK):
            if chunk.startswith(_MAGIC, at + _MAGIC_AT):
                return position + at
    return end


def _is_end_mark(file: BinaryIO, start: int, stop: int) -> bool:
    """Tars end in a few blocks of zeros. A download that stopped halfway may end in very many."""
    if not _BLOCK <= stop - start <= _LONGEST_PADDING:
        return False
    file.seek(start)
    is_blank = not file.read(stop - start).strip(b"\0")
    # Before another header, only the padding of a tar that `cat` joined to the next is no loss.
    return is_blank and (not file.read(1) or stop % tarfile.RECORDSIZE == 0)


def _member(info: tarfile.TarInfo, descriptor: int, end: int) -> Member:
    if info.issym() or info.islnk():
        return Member(problem="it is a link to something that its tar does not hold")
    if not info.isreg() or info.issparse():
        return Member(problem="it is not stored as a regular file in its tar")
    if info.offset_data + info.size > end:
        return Member(problem="its tar is cut short in the middle of it")
    return Member(info.offset_data, info.size, _header_crc(descriptor, info.offset_data))


def _header_crc(descriptor: int, offset: int) -> int:
    return zlib.crc32(os.pread(descriptor, _BLOCK, offset - _BLOCK))


def _plain(name: str) -> str:
    return "/".join(part for part in name.replace("\0", "").split("/") if part not in ("", "."))


def _is_hidden(name: str) -> bool:
    return name.rpartition("/")[2].startswith("._") or "__MACOSX/" in name or "@eaDir/" in name
