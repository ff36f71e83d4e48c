"""Filling one view of a store from other tools' files: the work of `feature-store import`."""

import logging
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from extract.store.foreign import arrays, hdf5, tsv
from extract.store.foreign.item import Item
from extract.store.maintenance import tidy, warn_of_incomplete_images
from extract.store.manifest import MODES, ViewInfo
from extract.store.record import Record, Regions, Source
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter, is_key
from multiview_core.errors import InputError
from multiview_core.files.keys import match_keys
from multiview_core.jobs.skipped import Skipped, write_skipped

log = logging.getLogger(__name__)

DEFAULT_VIEW = "imported"
BOX_TOLERANCE = 1e-3
"""As a share of an image's largest coordinate. Rounding boxes to fp16 costs half of it."""
_WARNINGS = 10


@dataclass(frozen=True)
class ImportResult:
    imported: int
    done_before: int
    skipped: list[Skipped]


def import_features(
    sources: Sequence[Path], out: Path, view: str = DEFAULT_VIEW, mode: str | None = None
) -> ImportResult:
    """Add what `view` lacks of `sources`. `mode` is by default the store's, or else `amv`."""
    if not view or view != view.strip() or "," in view:
        raise InputError(f"{view!r} cannot name a view. Give --view a name without commas.")
    if mode not in (None, *MODES):
        raise InputError(f"The mode must be amv or umv, not {mode!r}.")
    for path in sources:
        if not (path.is_file() or path.is_dir()):
            what = "is not a file or a folder" if path.exists() else "does not exist"
            raise InputError(f"{path} {what}.")

    imported, done, skipped = 0, 0, []
    with ExitStack() as stack:
        job = _Job(sources, out, view, mode, stack)
        for item in stack.enter_context(closing(_items(sources, "Importing"))):
            try:
                record = job.prepare(item)
            except ValueError as error:
                skipped.append(Skipped(item.name, f"{error} ({item.place})"))
                if len(skipped) <= _WARNINGS:
                    log.warning("Skipped %s: %s.", item.name, skipped[-1].reason)
                continue
            if record is None:
                done += 1
            else:
                job.add(record)
                imported += 1
    if job.store is None or not imported + done:
        why = f"for {skipped[0].image}, {skipped[0].reason}" if skipped else "there are no rows"
        raise InputError(f"Nothing in {', '.join(map(str, sources))} could be imported: {why}.")

    tidy(job.store, [view])
    write_skipped(out, skipped)
    log.info("Imported %d images into %s as %s; %d were there already.", imported, out, view, done)
    if job.unchecked:
        log.warning(
            "For %d images a view has no boxes, so only their numbers of regions were compared.",
            job.unchecked,
        )
    warn_of_incomplete_images(job.store)
    job.store.table(view).require_whole()
    return ImportResult(imported, done, skipped)


def _items(sources: Sequence[Path], verb: str) -> Generator[Item, None, None]:
    for path in sources:
        title = f"{verb} {path}"
        if path.is_dir() or path.suffix.lower() in arrays.SUFFIXES:
            yield from arrays.read_arrays(path, title)
        elif hdf5.is_hdf5(path):
            yield from hdf5.read_hdf5(path, title)
        else:
            yield from tsv.read_tsv(path, title)


class _Job:
    """Writes nothing before the first usable item, since an empty view would hide every image."""

    def __init__(
        self, sources: Sequence[Path], out: Path, view: str, mode: str | None, stack: ExitStack
    ) -> None:
        self._sources, self._out, self._view, self._mode = sources, out, view, mode
        self._stack = stack
        self._writer: StoreWriter | None = None
        self._seen: set[str] = set()
        self.unchecked = 0

        FeatureStore.check_place(out)
        self.store = FeatureStore(out) if FeatureStore.exists(out) else None
        self._width: int | None = None
        self._tables = {}
        if store := self.store:
            store.check_layout(mode, None)
            if view in store.views:
                if not store.info(view).imported:
                    raise InputError(
                        f"The view {view} in {out} was extracted, so imported features cannot "
                        "join it. Give --view another name."
                    )
                self._width = store.info(view).width
            self._tables = {v: store.table(v, check_touched=v == view) for v in store.views}
        self._own = self._tables.pop(view, None)
        # An id is kept as written, unless another view knows the image by another name. Such a
        # match must be unambiguous, which takes a pass over all the ids.
        known = [key for table in self._tables.values() for key in table.rows]
        names = (item.name for item in _items(sources, "Listing"))
        self._keys = match_keys(names, known) if known else {}

    def prepare(self, item: Item) -> Record | None:
        """None if the view has the item already. Raises `ValueError` if it cannot be used."""
        key = self._keys.get(item.name, item.name)
        entry = self._own.entry(key) if self._own else None
        if entry and entry.source == item.source != Source() and key not in self._seen:
            self._seen.add(key)
            return None
        regions, size = item.load()
        if not is_key(key):
            raise ValueError("its id is empty or is not text")
        if key in self._seen:
            raise ValueError("its id occurs twice, and the first is kept")
        regions = regions.rounded()
        if self._width not in (None, width := regions.features.shape[1]):
            raise ValueError(f"its features are {width} wide, but {self._view} is {self._width}")
        if entry and self._own:
            if not np.array_equal(self._own.read(key)[1].regions.features, regions.features):
                raise ValueError(
                    f"the view {self._view} holds other features for it; to add a view, "
                    "give --view a new name"
                )
            self._seen.add(key)
            return None
        regions = self._aligned(key, regions)
        self._seen.add(key)
        return Record(key, regions, size, item.source)

    def add(self, record: Record) -> None:
        if self._writer is None:
            self._width = record.regions.features.shape[1]
            if self.store is None:
                self.store = FeatureStore.create(self._out, self._mode or "amv", self._view)
            recipe = {"imported": True, "width": self._width}
            origin = {"source": str(self._sources[0].absolute())}
            self.store.add_view(ViewInfo(self._view, recipe, origin))
            self._writer = self._stack.enter_context(StoreWriter(self.store))
        self._writer.add({self._view: record})

    def _aligned(self, key: str, regions: Regions) -> Regions:
        """In AMV, `regions` with the very boxes that the store has for the image."""
        holders = [(name, table) for name, table in self._tables.items() if key in table]
        if not (self.store and self.store.mode == "amv" and holders):
            return regions
        name, table = max(holders, key=lambda held: held[1].column("boxes_hash", [key]).any())
        theirs = table.read(key)[1].regions
        advice = "views with their own boxes need a store with --mode umv"
        if len(theirs) != len(regions):
            raise ValueError(f"it has {len(regions)} boxes and {name} has {len(theirs)}; {advice}")
        if theirs.boxes is None or regions.boxes is None:
            self.unchecked += 1
            return regions
        gap = np.abs(regions.boxes - theirs.boxes).max()
        if gap > BOX_TOLERANCE * np.abs(theirs.boxes).max():
            raise ValueError(f"its boxes are up to {gap:.3g} away from those of {name}; {advice}")
        return replace(regions, boxes=theirs.boxes)
