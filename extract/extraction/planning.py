"""Deciding what a store still lacks: which views of which images to compute."""

from collections.abc import Mapping, Sequence

import numpy as np

from extract.extraction.boxes import NO_BOXES
from extract.images.identity import PresentPhoto
from extract.images.listing import ImageFile
from extract.store.index import IndexEntry
from extract.store.record import boxes_hash
from extract.store.store import FeatureStore
from extract.views.recipes import takes_given_boxes
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped


class Planner:
    def __init__(
        self, store: FeatureStore, views: Sequence[str], boxes: Mapping[str, np.ndarray] | None
    ) -> None:
        """`views` are the ones asked for, and `boxes` is from `--boxes`."""
        self.store, self.boxes = store, boxes
        self._primary = store.primary if store.mode == "amv" else None
        self._wanted = {*views, self._primary}
        self._tables = {view: store.table(view, check_touched=True) for view in store.views}
        self.changed: list[str] = []
        """The keys, among those asked about, whose file is not the one that was stored."""
        self.unchanged: list[str] = []
        self._imported = {view for view in store.views if store.info(view).imported}
        self._given = {view for view in store.views if takes_given_boxes(store.info(view))}

    def plan(
        self, images: Sequence[ImageFile]
    ) -> tuple[list[tuple[ImageFile, tuple[str, ...]]], list[Skipped]]:
        """Return the images that need work, each with its views, and those that must be skipped."""
        plan, skipped = [], []
        for image in tracked("Looking for finished work", images, len(images)):
            if isinstance(missing := self._missing_views(image), Skipped):
                skipped.append(missing)
            elif missing:
                plan.append((image, missing))
        return plan, skipped

    def _missing_views(self, image: ImageFile) -> tuple[str, ...] | Skipped:
        """Return the views that were never made or are lost, or all if the image changed."""
        entries = {view: table.entry(image.key) for view, table in self._tables.items()}
        photo = PresentPhoto(image.path)
        given = None if self.boxes is None else self.boxes.get(image.key)
        if self.boxes is not None and given is None:
            return Skipped(image.key, NO_BOXES)

        sources = (entry.source for entry in entries.values() if entry and entry.source.digest)
        if matches := [photo.matches(source) for source in sources]:
            if False in matches:
                self.changed.append(image.key)
            elif True in matches:
                self.unchanged.append(image.key)
        missing: list[str] = []
        for view, entry in entries.items():  # the primary comes first
            was_made = entry is not None or image.key in self._tables[view].lost
            if view in self._imported:
                if view == self._primary and not (entry and entry.boxes_hash):
                    return Skipped(image.key, f"the imported primary {view} has no boxes for it")
            elif (was_made or view in self._wanted) and not (
                entry
                and photo.matches(entry.source)
                and self._boxes_hold(view, entries, missing, given)
            ):
                missing.append(view)

        if given is not None and self._primary is None:  # --boxes is not for other UMV views
            return tuple(view for view in missing if view in self._given)
        if given is None and self._given.intersection(missing):
            return Skipped(image.key, "the store was made with --boxes, so pass that again")
        return tuple(missing)

    def boxes_for(self, image: ImageFile, views: Sequence[str]) -> np.ndarray | None:
        """Return the boxes that `views` must pool, unless one of them is to find them."""
        if self.boxes is not None:
            return self.boxes[image.key]
        if self._primary is None or self._primary in views:
            return None
        return self.store.read(image.key, self._primary).regions.boxes

    def _boxes_hold(
        self,
        view: str,
        entries: Mapping[str, IndexEntry | None],
        missing: Sequence[str],
        given: np.ndarray | None,
    ) -> bool:
        entry = entries[view]
        assert entry is not None
        if view in self._given:
            return given is None or entry.boxes_hash == boxes_hash(given)
        if self._primary in (None, view):
            return True
        primary = None if self._primary in missing else entries.get(self._primary or "")
        return primary is not None and entry.boxes_hash == primary.boxes_hash
