"""A shard's index: what it holds, in columns, so that opening a store reads no features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from extract.store import codec
from extract.store.record import HASH_BYTES, SourceFile
from multiview_core.errors import DamagedStoreError

COLUMNS = np.dtype(
    [
        ("written_ns", "<i8"),
        ("regions", "<i4"),
        ("bytes", "<i8"),
        ("size", "<i8"),
        ("mtime_ns", "<i8"),
        ("digest", "u1", HASH_BYTES),
        ("boxes_hash", "u1", HASH_BYTES),
        ("ctime_ns", "<i8"),
    ]
)


class IndexEntry(NamedTuple):
    """What an index says about one record."""

    key: str
    written_ns: int
    """When the record was first written. Copying keeps it, and the newest record of a key wins."""
    regions: int
    bytes: int
    """The length of the encoded record."""
    source: SourceFile
    boxes_hash: str

    @classmethod
    def from_row(cls, key: str, row: np.void) -> "IndexEntry":
        values: Any = row.item()
        written_ns, regions, length, size, mtime_ns, digest, boxes, ctime_ns = values
        source = SourceFile(size, mtime_ns, _to_hex(digest), ctime_ns)
        return cls(key, written_ns, regions, length, source, _to_hex(boxes))

    def to_row(self) -> tuple[object, ...]:
        source = self.source
        hashes = _from_hex(source.digest), _from_hex(self.boxes_hash)
        sizes = self.regions, self.bytes, source.size
        return self.written_ns, *sizes, source.mtime_ns, *hashes, source.ctime_ns


@dataclass(frozen=True, eq=False)
class ShardIndex:
    """The keys of a shard's records, with a row of facts about each."""

    keys: list[str]
    rows: np.ndarray
    """One row of `COLUMNS` per key, in the shard's order."""
    shard_bytes: int | None = None
    """The sealed file's length and CRC-32. The copy inside the shard cannot know them."""
    shard_crc32: int | None = None

    @classmethod
    def of(cls, entries: Sequence[IndexEntry]) -> "ShardIndex":
        rows = np.array([entry.to_row() for entry in entries], dtype=COLUMNS)
        return cls([entry.key for entry in entries], rows)

    def encode(self) -> bytes:
        keys = "\0".join(self.keys).encode("utf-8", "surrogatepass")
        arrays = {name: self.rows[name] for name in COLUMNS.names or ()}
        fields = {"shard_bytes": self.shard_bytes, "shard_crc32": self.shard_crc32}
        return codec.pack(fields, {"keys": np.frombuffer(keys, "u1"), **arrays})

    @classmethod
    def decode(cls, content: bytes) -> "ShardIndex":
        fields, arrays = codec.unpack(content)
        try:
            keys = arrays["keys"].tobytes().decode("utf-8", "surrogatepass").split("\0")
            rows = np.empty(len(keys), COLUMNS)
            arrays.setdefault("ctime_ns", np.zeros(len(keys)))  # the column is optional
            for name in COLUMNS.names or ():
                rows[name] = arrays[name].reshape(rows[name].shape)  # never broadcast
            return cls(keys, rows, fields["shard_bytes"], fields["shard_crc32"])
        except (KeyError, ValueError) as error:
            raise DamagedStoreError(f"it is not an index ({error})") from error


def _to_hex(digest: np.ndarray) -> str:
    content = digest.tobytes()
    return content.hex() if any(content) else ""


def _from_hex(digest: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(digest) or bytes(HASH_BYTES), "u1")
