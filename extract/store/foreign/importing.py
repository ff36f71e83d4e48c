"""Filling one view of a store from other tools' files: the work of `feature-store import`."""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from extract.store.foreign import arrays, hdf5, tsv
from extract.store.foreign.item import ForeignImage
from extract.store.maintenance import tidy, warn_of_incomplete_images
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions, SourceFile
from extract.store.store import FeatureStore
from extract.store.table import ViewTable
from extract.store.writer import StoreWriter, is_key
from multiview_core.errors import InputError
from multiview_core.files.keys import match_keys
from multiview_core.jobs.skipped import Skipped, log_skipped, write_skipped

log = logging.getLogger(__name__)

DEFAULT_VIEW = "imported"
BOX_TOLERANCE = 1e-3
"""How far aligned boxes may differ, as a share of an image's largest coordinate. Rounding boxes
to fp16 costs half of it."""
MAX_BOXLESS_REGIONS = 4096
_STACKED_ADVICE = (
    "A file is one image. If each row is an image, save each as ID.npy, or as ID_features in HDF5"
)
_MAX_WARNINGS = 10


@dataclass
class ImportResult:
    imported: int = 0
    done_before: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def import_features(
    sources: Sequence[Path], out: Path, view: str = DEFAULT_VIEW, mode: str | None = None
) -> ImportResult:
    """Add what `view` lacks of `sources`. `mode` is by default the store's, or else `amv`."""
    if not view or view != view.strip() or "," in view:
        raise InputError(f"{view!r} cannot name a view. Give --view a name without commas.")
    for path in sources:
        if not (path.is_file() or path.is_dir()):
            what = "is not a file or a folder" if path.exists() else "does not exist"
            raise InputError(f"{path} {what}.")
    importer = _Importer(sources, out, view, mode)
    with closing(importer.new_records()) as records:
        # Nothing is written before the first usable record, as an empty view hides every image.
        if head := list(islice(records, 2)):
            importer.refuse_lone_matrix(first := head[0])
            store = importer.store or FeatureStore.create(out, mode or "amv", view)
            recipe = Recipe(imported=True, width=first.regions.features.shape[1])
            store.add_view(ViewInfo(view, recipe, {"source": str(sources[0].absolute())}))
            with StoreWriter(store) as writer:
                for record in chain(head, records):
                    writer.add({view: record})
    return importer.finish()


def _items(sources: Sequence[Path], verb: str) -> Generator[ForeignImage, None, None]:
    for path in sources:
        title = f"{verb} {path}"
        if path.is_dir() or path.suffix.lower() in arrays.SUFFIXES:
            yield from arrays.read_arrays(path, title)
        elif hdf5.is_hdf5(path):
            yield from hdf5.read_hdf5(path, title)
        else:
            yield from tsv.read_tsv(path, title)


class _Importer:
    """Decides which of the sources' images the view lacks, has already, or cannot take."""

    def __init__(self, sources: Sequence[Path], out: Path, view: str, mode: str | None) -> None:
        self.sources, self.out, self.view = sources, out, view
        self.result = ImportResult()
        self.width: int | None = None
        self.own: ViewTable | None = None
        self.others: dict[str, ViewTable] = {}
        self.seen: set[str] = set()
        self.without_boxes = 0
        FeatureStore.check_place(out)
        self.store = FeatureStore(out) if FeatureStore.exists(out) else None
        if self.store:
            self.store.check_layout(mode, None)
            self._read_tables(self.store)

    def _read_tables(self, store: FeatureStore) -> None:
        self.others = {name: store.table(name) for name in store.views if name != self.view}
        if self.view not in store.views:
            return
        if not store.info(self.view).imported:
            raise InputError(
                f"The view {self.view} in {self.out} was extracted, so imported features cannot "
                "join it. Give --view another name."
            )
        self.width = store.info(self.view).width
        self.own = store.table(self.view, check_touched=True)

    def new_records(self) -> Generator[Record, None, None]:
        """Yield the records to add, and count in `result` what becomes of every image."""
        # An id is kept as written, unless another view knows the image by another name. Such a
        # match must be unambiguous, which takes a pass over all the ids.
        known = [key for table in self.others.values() for key in table.rows]
        names = (item.name for item in _items(self.sources, "Listing"))
        keys = match_keys(names, known) if known else {}
        for item in _items(self.sources, "Importing"):
            key = keys.get(item.name, item.name)
            try:
                record = self._record(key, item)
            except ValueError as error:
                self.result.skipped.append(Skipped(item.name, f"{error} ({item.place})"))
                if len(self.result.skipped) <= _MAX_WARNINGS:
                    log_skipped(self.result.skipped[-1])
                continue
            self.seen.add(key)
            if record is None:
                self.result.done_before += 1
            else:
                self.result.imported += 1
                self.width = record.regions.features.shape[1]
                yield record

    def refuse_lone_matrix(self, record: Record) -> None:
        """Refuse an import of one bare matrix, whose rows are more likely images than regions."""
        regions = record.regions
        known = self.own or any(record.key in table for table in self.others.values())
        is_image = regions.boxes is not None or regions.grid or record.image_size or known
        if len(self.seen) + len(self.result.skipped) == 1 and len(regions) > 1 and not is_image:
            raise InputError(
                f"{record.key} is one matrix of {len(regions):,} rows, with no boxes. "
                f"{_STACKED_ADVICE}. If they are one image's regions, import it together with the "
                "other images."
            )

    def _record(self, key: str, item: ForeignImage) -> Record | None:
        """Return the item's record, or None if the view has it. Raise `ValueError` to skip it."""
        if not is_key(key):
            raise ValueError("its id is empty or is not text")
        if key in self.seen:
            raise ValueError("its id occurs twice, and the first is kept")
        stored = self.own and self.own.entry(key)
        if stored and stored.source == item.source != SourceFile():
            return None
        regions, size = item.load()
        regions = regions.rounded()
        if self.width not in (None, width := regions.features.shape[1]):
            raise ValueError(f"its features are {width} wide, but {self.view} is {self.width}")
        if regions.boxes is None and len(regions) > MAX_BOXLESS_REGIONS:
            raise ValueError(
                f"it has {len(regions):,} rows and no boxes, and the limit is "
                f"{MAX_BOXLESS_REGIONS:,}. {_STACKED_ADVICE}"
            )
        if not (self.own and stored):
            return Record(key, self._aligned(key, regions), size, item.source)
        if not np.array_equal(self.own.read(key)[1].regions.features, regions.features):
            raise ValueError(
                f"the view {self.view} holds other features for it; to add a view, give --view a "
                "new name"
            )
        return None

    def _aligned(self, key: str, regions: Regions) -> Regions:
        """In AMV, check `regions` against the image's stored boxes, and give them those boxes."""
        holders = [name for name, table in self.others.items() if key in table]
        if not (self.store and self.store.mode == "amv" and holders):
            return regions
        name = max(holders, key=lambda name: bool(self.others[name][key].boxes_hash))
        theirs = self.others[name].read(key)[1].regions
        advice = "views with their own boxes need a store with --mode umv"
        if len(theirs) != len(regions):
            raise ValueError(f"it has {len(regions)} boxes and {name} has {len(theirs)}; {advice}")
        if theirs.boxes is None or regions.boxes is None:
            self.without_boxes += 1
            return regions
        gap = np.abs(regions.boxes - theirs.boxes).max()
        if gap > BOX_TOLERANCE * np.abs(theirs.boxes).max():
            raise ValueError(f"its boxes are up to {gap:.3g} away from those of {name}; {advice}")
        return replace(regions, boxes=theirs.boxes)

    def finish(self) -> ImportResult:
        """Report on the import, and raise if it found nothing usable or left the view damaged."""
        result, skipped = self.result, self.result.skipped
        if not self.seen:
            why = f"for {skipped[0].image}, {skipped[0].reason}" if skipped else "there are no rows"
            sources = ", ".join(map(str, self.sources))
            raise InputError(f"Nothing in {sources} could be imported: {why}.")
        store = FeatureStore(self.out)
        tidy(store, [self.view])
        write_skipped(self.out, skipped)
        log.info(
            "Imported %d images into %s as %s; %d were there already.",
            *(result.imported, self.out, self.view, result.done_before),
        )
        if self.without_boxes:
            log.warning(
                "For %d images a view has no boxes, so only the counts of regions were compared.",
                self.without_boxes,
            )
        warn_of_incomplete_images(store)
        store.table(self.view).require_whole()
        return result
