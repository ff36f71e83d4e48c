"""One shard: an LMDB file that never changes once sealed, with its index beside it."""

import errno
import os
import secrets
import shutil
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import lmdb
from zlib_ng import zlib_ng

from extract.store import codec
from extract.store.index import IndexEntry, ShardIndex
from extract.store.lmdb_file import open_for_writing, read_value
from extract.store.manifest import inventory_folder
from multiview_core.errors import DamagedStoreError
from multiview_core.files.atomic import partial_path, sync, write_bytes

SHARD_SUFFIX, INDEX_SUFFIX, ENTRY_SUFFIX = ".mdb", ".index", ".entry"
_INDEX_KEY = b"index"
_COMMIT_BYTES = 8 << 20


def _record_key(position: int) -> bytes:
    """Key a record by its position, since an image's key can outgrow LMDB's 511 bytes."""
    return struct.pack(">Q", position)


def _file_crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib_ng.crc32(block, checksum)
    return checksum


def _with_checksum(index: ShardIndex, path: Path) -> ShardIndex:
    return replace(index, shard_bytes=path.stat().st_size, shard_crc32=_file_crc32(path))


@dataclass(eq=False)
class Shard:
    """A sealed shard, which may have been damaged since."""

    path: Path
    index: ShardIndex | None
    """It is None if no copy of the index can be read."""
    problem: str | None = None
    """If the shard is damaged, this says how."""
    index_problem: str | None = None
    """If the index file is damaged, this says how. The shard's own copy is then used."""

    @property
    def index_path(self) -> Path:
        return self.path.with_suffix(INDEX_SUFFIX)

    @property
    def entry_path(self) -> Path:
        """Its entry in the inventory, which is a copy of its index file."""
        return inventory_folder(self.path.parent) / f"{self.path.stem}{ENTRY_SUFFIX}"

    @property
    def lacks_index_file(self) -> bool:
        """Whether the index came from the copy inside the shard, and not from its own file."""
        return self.index is not None and self.index.shard_crc32 is None

    @classmethod
    def open(cls, path: Path) -> "Shard":
        """Read a shard's index, and check the length of its file."""
        shard = cls(path, None)
        try:
            shard.index = ShardIndex.decode(shard.index_path.read_bytes())
        except FileNotFoundError:
            pass  # a writer stopped between its two renames, and the shard is whole
        except DamagedStoreError as error:
            shard.index_problem = str(error)
        try:
            size = path.stat().st_size
            if shard.index is None:
                shard.index = ShardIndex.decode(read_value(str(path), _INDEX_KEY))
            elif size != shard.index.shard_bytes:
                shard.problem = f"it has {size:,} bytes instead of {shard.index.shard_bytes:,}"
        except FileNotFoundError:
            shard.problem = "it is missing"
        except DamagedStoreError as error:
            shard.problem = str(error)
        if shard.index is None:
            with suppress(FileNotFoundError, DamagedStoreError):
                shard.index = ShardIndex.decode(shard.entry_path.read_bytes())
        return shard

    def read(self, position: int) -> bytes:
        return read_value(str(self.path), _record_key(position))

    def check_if_touched(self) -> None:
        """Check a shard that is newer than its index, and so was copied here or written to."""
        with suppress(FileNotFoundError):  # missing, or just compacted
            if self.lacks_index_file:
                self.check()
            elif self.path.stat().st_mtime_ns > self.index_path.stat().st_mtime_ns:
                self.check()
                if not self.problem:
                    with suppress(OSError):  # so that a copied store is checked only once
                        os.utime(self.index_path)

    def check(self) -> None:
        """Read every byte, and note any damage in `problem`."""
        if self.problem or self.index is None:
            return
        if not self.lacks_index_file:
            if self.index.shard_crc32 != _file_crc32(self.path):
                self.problem = "its content was altered (the checksum does not match)"
            return
        try:
            for position, key in enumerate(self.index.keys):
                if codec.decode_record(self.read(position)).key != key:
                    raise DamagedStoreError(f"it does not hold {key!r}, as its index says")
        except DamagedStoreError as error:
            self.problem = str(error)

    def write_index(self) -> None:
        """Restore the index file from the shard's own copy."""
        assert self.index is not None
        self.index = _with_checksum(self.index, self.path)
        write_bytes(self.index_path, self.index.encode())
        self.index_problem = None

    def has_damaged_entry(self) -> bool:
        try:
            ShardIndex.decode(self.entry_path.read_bytes())
        except FileNotFoundError:
            pass  # not every writer keeps an inventory
        except DamagedStoreError:
            return True
        return False

    def enter_in_inventory(self) -> None:
        assert self.index is not None
        if not self.entry_path.exists() or self.has_damaged_entry():
            write_bytes(self.entry_path, self.index.encode())

    def delete(self) -> None:
        # The entry and the index go first: alone, they would report a missing shard.
        self.entry_path.unlink(missing_ok=True)
        self.index_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


class OpenShard:
    """A shard being filled under a private name, which no reader looks at."""

    def __init__(self, folder: Path) -> None:
        name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(8)}"
        self.path = folder / f"{name}{SHARD_SUFFIX}"
        self.entries: list[IndexEntry] = []
        self.bytes = 0
        self._partial = partial_path(self.path)
        self._pending: list[tuple[bytes, bytes]] = []
        self._committed_bytes = 0
        self._environment: lmdb.Environment | None = None

    def add(self, entry: IndexEntry, content: bytes) -> None:
        self._pending.append((_record_key(len(self.entries)), content))
        self.entries.append(entry)
        self.bytes += len(content)
        if self.bytes - self._committed_bytes >= _COMMIT_BYTES:
            with self._discarded_on_failure():
                self._commit()

    def seal(self) -> None:
        """Give the shard its final name, then write its index beside it and in the inventory."""
        index = ShardIndex.of(self.entries)
        self._pending.append((_INDEX_KEY, index.encode()))
        with self._discarded_on_failure():
            environment = self._commit()
            needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
            environment.close()
            # LMDB may leave free pages at the end unwritten, which would look like a cut.
            os.truncate(self._partial, needed)
            sync(self._partial)
            index = _with_checksum(index, self._partial)  # once renamed, it may be compacted away
            self._partial.rename(self.path)
        sync(self.path.parent)
        write_bytes(self.path.with_suffix(INDEX_SUFFIX), index.encode())
        Shard(self.path, index).enter_in_inventory()

    def discard(self) -> None:
        if self._environment is not None:
            self._environment.close()
        self._partial.unlink(missing_ok=True)

    def _commit(self) -> lmdb.Environment:
        # A value takes whole pages of up to 64 kB, and the tree above it a few more.
        room = sum(2 * len(value) + 256 for _, value in self._pending) + (16 << 20)
        if self._environment is None:
            self._environment = open_for_writing(str(self._partial), room)
        else:
            self._environment.set_mapsize(self._partial.stat().st_size + room)
        with self._environment.begin(write=True) as transaction:
            for key, value in self._pending:
                transaction.put(key, value, append=True)
        self._pending.clear()
        self._committed_bytes = self.bytes
        return self._environment

    @contextmanager
    def _discarded_on_failure(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            code = next((c for c in errno.errorcode if os.strerror(c) in str(error)), errno.EIO)
            with suppress(OSError):  # a failing disk may not answer
                if code == errno.EIO and shutil.disk_usage(self.path.parent).free < self.bytes:
                    code = errno.ENOSPC  # LMDB reports a write that was cut short as an I/O error
            self.discard()
            reason = f"Cannot write a shard ({error}); is the disk full or read-only?"
            raise OSError(code, reason, str(self.path.parent)) from error
        except BaseException:
            self.discard()
            raise
