"""One view's shards, seen as a table with the newest record of each key."""

import itertools
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np

from extract.store import codec
from extract.store.index import COLUMNS, Entry
from extract.store.record import Record
from extract.store.shard import INDEX_SUFFIX, SHARD_SUFFIX, Shard
from multiview_core.errors import DamagedStoreError

REPAIR_ADVICE = (
    "To repair the store, delete each damaged .mdb file and run the extraction or import again. "
    "To give up its images instead, delete its .index file too."
)


def _open_shards(folder: Path, check_touched: bool) -> list[Shard]:
    """Lists the folder until no shard has gone meanwhile, as a compaction may be at work."""
    shards: dict[str, Shard] = {}
    for attempt in itertools.count():
        names = {
            path.stem
            for path in folder.iterdir()
            if path.suffix in (SHARD_SUFFIX, INDEX_SUFFIX) and not path.name.startswith(".")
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
    """A snapshot: shards sealed after it was made are not in it."""

    def __init__(self, folder: Path, *, check_touched: bool = False) -> None:
        """`check_touched` also reads each shard that may have changed since it was sealed."""
        self.shards = _open_shards(folder.resolve(), check_touched)
        indexes = [shard.index for shard in self.shards if shard.index]
        counts = [len(shard.index.keys) if shard.index else 0 for shard in self.shards]
        self.columns = np.concatenate([np.empty(0, COLUMNS), *(index.rows for index in indexes)])
        self._starts = np.cumsum([0, *counts])
        self._shard_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._keys = [key for index in indexes for key in index.keys]

        sound = np.array([not shard.problem for shard in self.shards], bool)[self._shard_of]
        order = np.lexsort((sound, self.columns["written_ns"])).tolist()
        self.rows: dict[str, int] = {self._keys[row]: row for row in order}
        """Each key's newest record, unless that lies in a damaged shard."""
        self.lost: dict[str, int] = {}
        """The keys whose newest record does."""
        for row in np.flatnonzero(~sound).tolist():
            if self.rows.get(key := self._keys[row]) == row:
                self.lost[key] = self.rows.pop(key)

    def __contains__(self, key: str) -> bool:
        return key in self.rows

    def entry(self, key: str) -> Entry | None:
        row = self.rows.get(key)
        return None if row is None else Entry.from_row(key, self.columns[row])

    def select(self, keys: Sequence[str]) -> np.ndarray:
        """A copy of the keys' rows of `columns`."""
        return self.columns[[self.rows[key] for key in keys]]

    def column(self, name: str, keys: Sequence[str]) -> np.ndarray:
        return self.columns[name][[self.rows[key] for key in keys]]

    def read(self, key: str) -> tuple[bytes, Record]:
        """The key's newest record, as stored and as decoded."""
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
        """Each shard, with the keys whose newest record it holds."""
        for shard, start in zip(self.shards, self._starts.tolist(), strict=False):
            newest = self.lost if shard.problem else self.rows
            keys = shard.index.keys if shard.index else []
            yield shard, [key for row, key in enumerate(keys, start) if newest.get(key) == row]

    def losses(self) -> list[Shard]:
        """The damaged shards whose records have not all been made again."""
        numbers = set(self._shard_of[list(self.lost.values())].tolist())
        return [s for number, s in enumerate(self.shards) if number in numbers or not s.index]

    def require_whole(self, keys: Container[str] | None = None) -> None:
        """With `keys`, the loss of other images is no fault."""
        if keys is not None and not any(key in keys for key in self.lost):
            losses = [shard for shard in self.shards if not shard.index]
        else:
            losses = self.losses()
        if losses:
            named = "; ".join(f"{shard.path}: {shard.problem}" for shard in losses[:3])
            raise DamagedStoreError(
                f"The store has {len(losses)} damaged shard(s). {named}. {REPAIR_ADVICE}"
            )
