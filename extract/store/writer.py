"""Adding records. Each writer fills shards of its own, so any number can share a store."""

import re
import time
from collections.abc import Mapping

from extract.store import codec
from extract.store.index import IndexEntry
from extract.store.manifest import view_folder
from extract.store.record import Record
from extract.store.shard import OpenShard
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.atomic import remove_abandoned

SHARD_IMAGES = 10_000
SHARD_BYTES = 2 << 30
SEAL_SECONDS = 60.0


def is_key(text: str) -> bool:
    """Tell whether a store can keep `text` as an image's key."""
    # A NUL separates keys in an index, and JSON would fuse a pair of surrogates.
    return bool(text) and not re.search("[\0\ud800-\udbff]", text)


class StoreWriter:
    """Adds records within a `with` block, whose end seals the open shards even after an error."""

    def __init__(
        self,
        store: FeatureStore,
        shard_size: int = SHARD_IMAGES,
        seal_seconds: float = SEAL_SECONDS,
    ) -> None:
        self._store, self._shard_size, self._seal_seconds = store, shard_size, seal_seconds
        self._open: dict[str, OpenShard] = {}
        self._deadline = 0.0
        self._last_written: dict[str, int] = {}

    def add(self, records: Mapping[str, Record]) -> None:
        """Add one image's records, by view. On a `FeatureRangeError` none of them is added."""
        encoded = {view: codec.encode_record(record) for view, record in records.items()}
        for view, record in records.items():
            if not is_key(record.key):
                raise InputError(f"{record.key!r} cannot be a key: it is empty or is not text.")
            width, expected = record.regions.features.shape[1], self._store.info(view).width
            if width != expected:
                raise InputError(
                    f"{record.key} has features of width {width}, but {view} has {expected}."
                )
        for view, record in records.items():
            content, written_ns = encoded[view], self._next_time(view)
            sizes = len(record.regions), len(content)
            entry = IndexEntry(record.key, written_ns, *sizes, record.source, record.boxes_hash)
            self._append(view, entry, content)
        self._seal_if_due()

    def copy(self, view: str, entry: IndexEntry, content: bytes) -> None:
        """Add a record from another shard, unchanged and with its age."""
        self._append(view, entry, content)
        self._seal_if_due()

    def _seal(self) -> None:
        # The primary goes first, so that the boxes that other views pooled are never lost.
        for view in sorted(self._open, key=lambda view: view != self._store.primary):
            self._open.pop(view).seal()

    def __enter__(self) -> "StoreWriter":
        for view in self._store.views:
            remove_abandoned(view_folder(self._store.path, view))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._seal()
        except OSError:
            if error is None:  # else the disk is probably still full, and the first error says so
                raise
        finally:
            while self._open:
                self._open.popitem()[1].discard()
            self._store.refresh()

    def _next_time(self, view: str) -> int:
        """Return a time after every record of the view, even if another clock ran ahead."""
        if view not in self._last_written:
            times = self._store.table(view).columns["written_ns"]
            self._last_written[view] = int(times.max(initial=0))
        self._last_written[view] = max(time.time_ns(), self._last_written[view] + 1)
        return self._last_written[view]

    def _append(self, view: str, entry: IndexEntry, content: bytes) -> None:
        if not self._open:
            self._deadline = time.monotonic() + self._seal_seconds
        # Out of the table while it changes: a shard that an interrupt left half changed is
        # never sealed.
        shard = self._open.pop(view, None) or OpenShard(view_folder(self._store.path, view))
        shard.add(entry, content)
        self._open[view] = shard

    def _seal_if_due(self) -> None:
        if time.monotonic() >= self._deadline or any(
            len(shard.entries) >= self._shard_size or shard.bytes >= SHARD_BYTES
            for shard in self._open.values()
        ):
            self._seal()
