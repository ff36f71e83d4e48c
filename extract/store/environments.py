"""The process's open LMDB files.

py-lmdb refuses to open a file twice in one process, so all readers share these handles. They
are closed again after a little reading: that bounds open files, and keeps the mapped pages of a
store from counting as the process's memory.
"""

import os
import threading
from dataclasses import dataclass
from typing import Any

import lmdb

from extract.store.errors import DamagedStoreError

MAX_OPEN_FILES = 64
MAX_MAPPED_BYTES = 32 << 20


def open_for_writing(path: str, map_size: int) -> lmdb.Environment:
    # py-lmdb 3 can write a second disk format, which older versions reject.
    has_two = int(lmdb.__version__.split(".")[0]) >= 3
    old_format: dict[str, Any] = {"lib_version": 0} if has_two else {}
    return lmdb.open(
        path, map_size=map_size, subdir=False, lock=False, sync=False, mode=0o666, **old_format
    )


@dataclass
class _Handle:
    environment: lmdb.Environment
    identity: tuple[int, int, int]
    readers: int = 0


class _Pool:
    def __init__(self) -> None:
        self._handles: dict[str, _Handle] = {}
        self._lock = threading.Lock()
        self._mapped = 0
        self._guards_forks = False

    def read(self, path: str, key: bytes) -> bytes | None:
        handle = self._acquire(path)
        value = None
        try:
            with handle.environment.begin() as transaction:
                value = transaction.get(key)
            return value
        finally:
            with self._lock:
                handle.readers -= 1
                self._mapped += len(value or b"")
                if self._mapped > MAX_MAPPED_BYTES or len(self._handles) > MAX_OPEN_FILES:
                    self._close_idle()

    def _acquire(self, path: str) -> _Handle:
        status = os.stat(path)  # noqa: PTH116 (once per record, so no Path is built)
        identity = status.st_ino, status.st_size, status.st_mtime_ns
        with self._lock:
            if not self._guards_forks:
                self._guards_forks = True
                os.register_at_fork(
                    before=self._before_fork,
                    after_in_parent=self._lock.release,
                    after_in_child=self._lock.release,
                )
            if path in self._handles and self._handles[path].identity != identity:
                self._handles.pop(path).environment.close()
            if path not in self._handles:
                self._handles[path] = _Handle(_open_whole(path, status.st_size), identity)
            self._handles[path].readers += 1
            return self._handles[path]

    def _before_fork(self) -> None:
        """A forked child, such as a DataLoader worker, opens its own handles."""
        self._lock.acquire()
        self._close_idle()

    def _close_idle(self) -> None:
        for path in [path for path, handle in self._handles.items() if not handle.readers]:
            self._handles.pop(path).environment.close()
        self._mapped = 0


def _open_whole(path: str, size: int) -> lmdb.Environment:
    if size == 0:
        raise DamagedStoreError("it is empty")
    environment = lmdb.open(path, map_size=size, subdir=False, readonly=True, lock=False)
    # Reading past the end of a cut file would kill the process with SIGBUS.
    needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    if size < needed:
        environment.close()
        raise DamagedStoreError(f"it is cut short, at {size:,} of {needed:,} bytes")
    return environment


_POOL = _Pool()


def read_value(path: str, key: bytes) -> bytes:
    """One value of the sealed shard at the resolved `path`."""
    try:
        value = _POOL.read(path, key)
    except lmdb.Error as error:
        raise DamagedStoreError(f"LMDB cannot read it ({error})") from error
    if value is None:
        raise DamagedStoreError("an entry is missing from it")
    return value
