"""A shard's LMDB file: py-lmdb writes it, and plain bounded reads fetch its values.

LMDB maps a file and trusts its pages, so one altered byte or a cut can kill a reader with SIGSEGV,
SIGBUS or an abort. py-lmdb also refuses to open a file twice in a process, or again after a fork.
A sealed shard never changes, so a look-up needs none of that machinery: it is a short walk down a
B-tree, here in LMDB's data format 1 as 64-bit little-endian machines write it.
"""

import os
import struct
from bisect import bisect_right
from typing import Any

import lmdb

from multiview_core.errors import DamagedStoreError, InputError

_PAGE = struct.Struct("<Q2xHH2x")  # page number, kind, end of the node offsets
_META = struct.Struct("<16xII16xI84xQQQ")  # magic, format, page size, root, last page, transaction
_NODE = struct.Struct("<IHH")  # value length or child page, flags or the child's top, key length
_MAGIC, _DATA_FORMAT = 0xBEEFC0DE, 1
_BRANCH, _LEAF = 1, 2
_ON_OWN_PAGES = 1
_MAX_DEPTH = 32


def writable_name(path: str) -> str:
    """Spell `path` for py-lmdb, which encodes paths as UTF-8 under any locale."""
    try:
        return os.fsencode(path).decode("utf-8")
    except UnicodeError:
        raise InputError(
            f"LMDB cannot write to {path}, whose name is not valid UTF-8. Rename the folder, or "
            "give --out another."
        ) from None


def open_for_writing(path: str, map_size: int) -> lmdb.Environment:
    path = writable_name(path)
    # py-lmdb 3 can write a second disk format, which older versions reject.
    has_two = int(lmdb.__version__.split(".")[0]) >= 3
    old_format: dict[str, Any] = {"lib_version": 0} if has_two else {}
    return lmdb.open(
        path, map_size=map_size, subdir=False, lock=False, sync=False, mode=0o666, **old_format
    )


def read_value(path: str, key: bytes) -> bytes:
    """Read one value of a sealed shard. The caller checks its checksum."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return _BTree(descriptor).get(key)
    except struct.error as error:
        raise DamagedStoreError("one of its pages is malformed") from error
    finally:
        os.close(descriptor)


class _BTree:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, os.fstat(descriptor).st_size
        first = _META.unpack(self._read(0, _META.size))
        if first[:2] != (_MAGIC, _DATA_FORMAT):
            raise DamagedStoreError("it does not begin as an LMDB file does")
        self._page_size = first[2]
        second = _META.unpack(self._read(self._page_size, _META.size))
        *_, self._root, last_page, _ = max(first, second, key=lambda meta: meta[-1])
        if self._size < (needed := (last_page + 1) * self._page_size):
            raise DamagedStoreError(f"it is cut short, at {self._size:,} of {needed:,} bytes")

    def get(self, key: bytes) -> bytes:
        number = self._root
        for _ in range(_MAX_DEPTH):
            page = self._read(number * self._page_size, self._page_size)
            own_number, kind, end = _PAGE.unpack_from(page)
            if own_number != number or kind not in (_BRANCH, _LEAF) or end < _PAGE.size + 2:
                break
            node = _last_node_up_to(key, page, end)
            low, flags, key_length = _NODE.unpack_from(page, node)
            if kind == _BRANCH:
                number = flags << 32 | low
                continue
            if _node_key(page, node) != key:
                raise DamagedStoreError("an entry is missing from it")
            start = node + _NODE.size + key_length
            if not flags & _ON_OWN_PAGES:
                return page[start : start + low]
            (number,) = struct.unpack_from("<Q", page, start)
            return self._read(number * self._page_size + _PAGE.size, low)
        raise DamagedStoreError("one of its pages is malformed")

    def _read(self, offset: int, length: int) -> bytes:
        if offset + length > self._size:
            raise DamagedStoreError("it is cut short, or points past its own end")
        return os.pread(self._descriptor, length, offset)


def _last_node_up_to(key: bytes, page: bytes, end: int) -> int:
    """Return the offset of the node that covers `key`. The first node covers all smaller keys."""
    nodes = struct.unpack_from(f"<{(end - _PAGE.size) // 2}H", page, _PAGE.size)
    return nodes[bisect_right(nodes, key, lo=1, key=lambda node: _node_key(page, node)) - 1]


def _node_key(page: bytes, node: int) -> bytes:
    start = node + _NODE.size
    return page[start : start + _NODE.unpack_from(page, node)[2]]
