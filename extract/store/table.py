"""One view's shards, seen as a table with the newest record of each key."""

import itertools
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np

from extract.store import codec
from extract.store.index import COLUMNS, IndexEntry
from extract.store.manifest import inventory_folder
from extract.store.record import Record
from extract.store.shard import ENTRY_SUFFIX, INDEX_SUFFIX, SHARD_SUFFIX, Shard
from multiview_core.errors import DamagedStoreError

REPAIR_ADVICE = (
    "To repair the store, delete each damaged .mdb file and run the extraction or import again. "
    "To give up its images instead, also delete its .index file, and its .entry in inventory/."
)


def _open_shards(folder: Path, check_touched: bool) -> list[Shard]:
    """Open a view's shards. As a compaction may be at work, list them until none has gone."""
    shards: dict[str, Shard] = {}
    for attempt in itertools.count():
        names = {
            path.stem
            for path in (*inventory_folder(folder).glob("*"), *folder.iterdir())
            if path.suffix in (SHARD_SUFFIX, INDEX_SUFFIX, ENTRY_SUFFIX)
            and not path.name.startswith(".")
        }
        settled = attempt > 0 and names.issuperset(shards)
        for name in names.difference(shards):
            shard = shards[name] = Shard.open(folder / f"{name}{SHARD_SUFFIX}")
            if check_touched:
                shard.check_if_touched()
            settled = settled and not shard.problem
        shards = {name: shards[name] for name in sorted(names)}
        if settled:
            break
    return list(shards.values())


class ViewTable:
    """A snapshot of a view's indexes. Shards that are sealed later are not in it."""

    def __init__(self, folder: Path, *, check_touched: bool = False) -> None:
        """With `check_touched`, also verify each shard that may have changed since its sealing."""
        self.shards = _open_shards(folder, check_touched)
        indexes = [shard.index for shard in self.shards if shard.index]
        counts = [len(shard.index.keys) if shard.index else 0 for shard in self.shards]
        self.columns = np.concatenate([np.empty(0, COLUMNS), *(index.rows for index in indexes)])
        """A row for every record in the shards, including outdated ones."""
        self._starts = np.cumsum([0, *counts])
        self._shard_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._keys = [key for index in indexes for key in index.keys]

        sound = np.array([not shard.problem for shard in self.shards], bool)[self._shard_of]
        order = np.lexsort((sound, self.columns["written_ns"])).tolist()
        self.rows: dict[str, int] = {self._keys[row]: row for row in order}
        """The row of each key's newest record, for the keys where that is in a sound shard."""
        self.lost: dict[str, int] = {}
        """The row of each key's newest record, for the keys where that is in a damaged shard."""
        for row in np.flatnonzero(~sound).tolist():
            if self.rows.get(key := self._keys[row]) == row:
                self.lost[key] = self.rows.pop(key)

    def __contains__(self, key: str) -> bool:
        return key in self.rows

    def __getitem__(self, key: str) -> IndexEntry:
        return IndexEntry.from_row(key, self.columns[self.rows[key]])

    def entry(self, key: str) -> IndexEntry | None:
        """Describe the key's newest record, or return None if the view has no sound one."""
        return self[key] if key in self.rows else None

    def select(self, keys: Sequence[str]) -> np.ndarray:
        """Return a copy of the rows of `columns` that describe the newest records of `keys`."""
        return self.columns[[self.rows[key] for key in keys]]

    def column(self, name: str, keys: Sequence[str]) -> np.ndarray:
        return self.columns[name][[self.rows[key] for key in keys]]

    def read(self, key: str) -> tuple[bytes, Record]:
        """Return the key's newest record, both as stored and as decoded."""
        if key in self.lost:
            self.require_whole([key])
        row = self.rows[key]
        number = self._shard_of[row]
        shard = self.shards[number]
        try:
            content = shard.read(int(row - self._starts[number]))
            record = codec.decode_record(content)
            if record.key != key:
                raise DamagedStoreError(f"it holds {record.key!r} instead")
        except DamagedStoreError as error:
            raise DamagedStoreError(
                f"The record of {key} in the shard {shard.path} is damaged: {error}. "
                + REPAIR_ADVICE
            ) from error
        return content, record

    def current_keys(self) -> Iterator[tuple[Shard, list[str]]]:
        """Yield each shard, with the keys whose newest record it holds."""
        for shard, start in zip(self.shards, self._starts.tolist(), strict=False):
            newest = self.lost if shard.problem else self.rows
            keys = shard.index.keys if shard.index else []
            yield shard, [key for row, key in enumerate(keys, start) if newest.get(key) == row]

    def losses(self, keys: Container[str] | None = None) -> list[Shard]:
        """Return the damaged shards that may hold the newest record of any key, or of `keys`."""
        rows = [row for key, row in self.lost.items() if keys is None or key in keys]
        numbers = set(self._shard_of[rows].tolist())
        return [s for number, s in enumerate(self.shards) if number in numbers or not s.index]

    def require_whole(self, keys: Container[str] | None = None) -> None:
        """Raise `DamagedStoreError` if damage has cost any image, or any of `keys`."""
        if losses := self.losses(keys):
            named = "; ".join(f"{shard.path}: {shard.problem}" for shard in losses[:3])
            raise DamagedStoreError(
                f"The store has {len(losses)} damaged shard(s). {named}. {REPAIR_ADVICE}"
            )
