"""Opening a feature store, and reading from it."""

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import compress
from os import PathLike
from pathlib import Path

import numpy as np

from extract.store.lmdb_file import writable_name
from extract.store.manifest import (
    STORE_MANIFEST,
    VIEW_MANIFEST,
    VIEWS_FOLDER,
    StoreManifest,
    ViewInfo,
    inventory_folder,
    refuse_lost_manifest,
    view_folder,
)
from extract.store.recipe import PRIMARY_BOXES, RegionRule
from extract.store.record import Record
from extract.store.table import ViewTable
from multiview_core.errors import DamagedStoreError, InputError
from multiview_core.files.atomic import write_json_once
from multiview_core.files.text import read_json
from multiview_core.jobs.skipped import SKIPPED_NAME

_READ_ATTEMPTS = 5


class FeatureStore:
    """A folder of LMDB shards. Reading needs no write permission, and works in any thread or
    forked process.

    >>> store = FeatureStore("features")
    >>> store.read(store.keys()[0], "dinov2-s").regions.features
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        manifest = StoreManifest.read(self.path)
        self.mode = manifest.mode
        """`amv` or `umv`."""
        self.primary = manifest.primary
        self._tables: dict[str, ViewTable] = {}
        self._infos = self._read_views()

    @property
    def views(self) -> list[str]:
        """The views' names: the primary, then the others as they were added."""
        return list(self._infos)

    def keys(self, views: Sequence[str] | None = None) -> list[str]:
        """Return the sorted keys of the images that have all of `views` (by default, all)."""
        views = self.views if views is None else views
        for view in views:
            self.table(view).require_whole()
        return self.complete_keys(views)

    def read(self, key: str, view: str | None = None) -> Record:
        """Return an image's newest record in `view` (by default, the primary).

        Its arrays are read-only. Raises `KeyError` if the view has no such image.
        """
        view = self.primary if view is None else view
        for _ in range(_READ_ATTEMPTS - 1):
            try:
                return self.table(view).read(key)[1]
            except FileNotFoundError:  # a compaction has moved the record
                self.refresh()
        return self.table(view).read(key)[1]

    def __len__(self) -> int:
        return len(self.keys())

    def __contains__(self, key: str) -> bool:
        """Tell whether `keys()` has this key, without listing them."""
        return bool(self.complete_keys(self.views, among=[key]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __bool__(self) -> bool:
        """Even an empty store is true, so that `if store:` only tells it from None."""
        return True

    def __repr__(self) -> str:
        return f"FeatureStore({str(self.path)!r}, mode={self.mode!r}, views={self.views})"

    # The rest serves this project's own writers and trainers, and is private.

    @classmethod
    def create(cls, path: Path, mode: str, primary: str) -> "FeatureStore":
        """Open the store at `path`, making it if need be. Refuses one of another kind."""
        cls.check_place(path)
        write_json_once(path / STORE_MANIFEST, asdict(StoreManifest(mode, primary)))
        store = cls(path)
        store.check_layout(mode, primary if mode == "amv" else None)
        return store

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / STORE_MANIFEST).exists()

    @classmethod
    def check_place(cls, path: Path) -> None:
        """Raise unless `path` is a store, an empty folder or free."""
        writable_name(str(path))
        used = path.is_file() or any(
            entry.name not in (SKIPPED_NAME, "lost+found") for entry in path.glob("[!.]*")
        )
        if used and not cls.exists(path):
            refuse_lost_manifest(path)
            raise InputError(
                f"{path} holds other files and is not a feature store. Give --out a new or "
                "empty folder."
            )

    def check_layout(self, mode: str | None, primary: str | None) -> None:
        """Raise unless the store has this mode and primary view. None accepts any."""
        for what, stored, wanted in (("mode", self.mode, mode), ("primary", self.primary, primary)):
            if wanted not in (None, stored):
                raise InputError(
                    f"The store {self.path} has the {what} {stored}, not {wanted}. Keep its "
                    f"{what}, or give --out another folder."
                )

    def check_recipe(self, info: ViewInfo) -> None:
        """Raise if the store has a view of this name with another recipe."""
        if info.name in self._infos and (found := self._infos[info.name].differences(info)):
            raise InputError(
                f"The store {self.path} holds {info.name} with another recipe: here {found}. "
                "Use the settings that made the store, or give --out another folder."
            )

    def add_view(self, info: ViewInfo) -> None:
        """Record a view, or check it against the one of that name."""
        manifest = {**info.to_json(), "added_ns": time.time_ns()}
        folder = view_folder(self.path, info.name)
        if not folder.exists():  # a view that was lost or deleted begins again
            shutil.rmtree(inventory_folder(folder), ignore_errors=True)
        write_json_once(folder / VIEW_MANIFEST, manifest)
        self._infos = self._read_views()
        self.check_recipe(info)

    def info(self, view: str) -> ViewInfo:
        if view not in self._infos:
            raise InputError(
                f"The store {self.path} has no view {view!r}; it has "
                f"{', '.join(self.views) or 'none yet'}."
            )
        return self._infos[view]

    def independent_info(self, view: str) -> ViewInfo | None:
        """Describe a view that pooled the cells of the primary's grid, without that primary.

        A photo's size alone gives those boxes. Any other view has no such description.
        """
        info = self.info(view)
        if info.recipe.regions != PRIMARY_BOXES or not (
            grid := self.info(self.primary).recipe.grid
        ):
            return None
        return replace(info, recipe=replace(info.recipe, regions=RegionRule("cells", cells=grid)))

    def table(self, view: str, *, check_touched: bool = False) -> ViewTable:
        """Return a view's indexes, which are read at first use or to `check_touched` shards."""
        table = self._tables.get(view)
        if table is None or check_touched:
            folder = view_folder(self.path.resolve(), self.info(view).name)
            table = self._tables[view] = ViewTable(folder, check_touched=check_touched)
        return table

    def refresh(self) -> None:
        """See what has been written since the store was opened."""
        self._tables = {}
        self._infos = self._read_views()

    def complete_keys(self, views: Sequence[str], among: list[str] | None = None) -> list[str]:
        """Return what `keys` does, but leave out images in damaged shards instead of raising."""
        tables = [self.table(view) for view in views]
        if not tables:
            return []
        first = tables[0].rows
        keys = sorted(first) if among is None else [key for key in among if key in first]
        for table in tables[1:]:
            keys = [key for key in keys if key in table.rows]
        if len(tables) < 2 or not keys:
            return keys
        # Views must come from the same file, and in AMV they must have pooled the same boxes.
        columns = ("digest", "boxes_hash", "regions") if self.mode == "amv" else ("digest",)
        selected = [table.select(keys) for table in tables]
        agreeing = [_agree([rows[name] for rows in selected]) for name in columns]
        return list(compress(keys, np.all(agreeing, axis=0)))

    def incomplete_keys(self, views: Sequence[str]) -> list[str]:
        """Return the images that have only some of `views`, or whose views disagree."""
        known = set().union(*(self.table(view).rows for view in views))
        return sorted(known.difference(self.complete_keys(views)))

    def _read_views(self) -> dict[str, ViewInfo]:
        found = []
        for folder in (self.path / VIEWS_FOLDER).glob("[!.]*/"):
            # Looked at first, since a writer makes the manifest before any shard.
            has_shards = any(folder.glob("[!.]*"))
            if (path := folder / VIEW_MANIFEST).exists():
                content = read_json(path)
                info = ViewInfo.from_json(content, path)
                if folder != (expected := view_folder(self.path, info.name)):
                    raise DamagedStoreError(
                        f"{folder} holds the view {info.name}, which belongs in {expected}. "
                        "Rename the folder, or move it out of the store."
                    )
                found.append((info, content.get("added_ns", 0)))
            elif has_shards:
                raise DamagedStoreError(
                    f"{path} is missing. Restore it, or delete {folder} and extract that view "
                    "again."
                )
        found.sort(key=lambda pair: (pair[0].name != self.primary, pair[1]))
        return {info.name: info for info, _ in found}


def _agree(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Tell for each image whether the views' values are equal. Zeros mean unknown, and match."""
    values = np.atleast_3d(np.stack(columns))  # [views, images, bytes of a hash]
    unknown = ~values.any(axis=2)
    return ((values == values.max(axis=0)).all(axis=2) | unknown).all(axis=0)
