"""Copying several stores into one: the work of `feature-store merge`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from extract.store.maintenance import (
    COMPACTED_SHARD_IMAGES,
    copy_records,
    warn_of_incomplete_images,
)
from extract.store.store import FeatureStore
from extract.store.table import ViewTable
from extract.store.writer import StoreWriter
from multiview_core.errors import InputError
from multiview_core.jobs.progress import track


def merge(paths: Sequence[Path], out: Path, *, overwrite: bool = False) -> FeatureStore:
    """Copy the newest record of every image and view into `out`, which may hold some already.

    Different photos under one key are refused, unless `overwrite` lets the newest win.
    """
    sources = [FeatureStore(path) for path in paths]
    stores = [FeatureStore(out), *sources] if FeatureStore.exists(out) else sources
    _check_compatible(stores)
    if not overwrite:
        _check_same_photos(stores)
    target = FeatureStore.create(out, stores[0].mode, stores[0].primary)
    for source in sources:
        for view in source.views:
            target.add_view(source.info(view))
    for view in target.views:
        tables = [store.table(view) for store in [target, *sources] if view in store.views]
        _, *wanted = _newest_keys(tables)
        with (
            track(f"Merging {view}", sum(map(len, wanted))) as advance,
            StoreWriter(target, COMPACTED_SHARD_IMAGES) as writer,
        ):
            for table, keys in zip(tables[1:], wanted, strict=True):
                copy_records(table, keys, writer, view, advance)
    warn_of_incomplete_images(target)
    return target


def _check_compatible(stores: Sequence[FeatureStore]) -> None:
    first = stores[0]
    owners: dict[str, FeatureStore] = {}
    for store in stores:
        if store.mode != first.mode or (store.mode == "amv" and store.primary != first.primary):
            raise InputError(
                f"Cannot merge {store.path} (mode {store.mode}, primary {store.primary}) with "
                f"{first.path} (mode {first.mode}, primary {first.primary})."
            )
        for view in store.views:
            store.table(view).require_whole()
            owner = owners.setdefault(view, store)
            if found := owner.info(view).differences(store.info(view)):
                raise InputError(
                    f"Cannot merge {store.path} with {owner.path}: its {view} has another "
                    f"recipe, where {found}."
                )


def _check_same_photos(stores: Sequence[FeatureStore]) -> None:
    """Refuse a key that names different photos in different stores."""
    holders: dict[tuple[str, str | None], tuple[FeatureStore, ViewTable]] = {}
    clashes: dict[str, tuple[Path, Path]] = {}
    for store in stores:
        for view in store.views:
            table = store.table(view)
            # A digest can be compared between views. An import has none, so its features are.
            compared_within = view if store.info(view).imported else None
            for key in table.rows:
                first, first_table = holders.setdefault((key, compared_within), (store, table))
                if first.path != store.path and not _same_photo(key, first_table, table):
                    clashes[key] = first.path, store.path
    if clashes:
        one, other = clashes[key := min(clashes)]
        raise InputError(
            f"{len(clashes):,} key(s) name different photos in different stores, such as {key} in "
            f"{one} and {other}. To keep both, extract from the folder above the photos' folders, "
            "whose names then become part of the keys. To keep only the newest, pass --overwrite."
        )


def _same_photo(key: str, first: ViewTable, second: ViewTable) -> bool:
    ours, theirs = first[key], second[key]
    if ours.source.digest or theirs.source.digest:
        return ours.source.digest == theirs.source.digest
    return ours == theirs or np.array_equal(
        first.read(key)[1].regions.features, second.read(key)[1].regions.features
    )


def _newest_keys(tables: Sequence[ViewTable]) -> list[list[str]]:
    """Return for each table the keys whose newest record it holds. The first table wins ties."""
    newest: dict[str, tuple[int, int]] = {}
    for number, table in enumerate(tables):
        for key in table.rows:
            written_ns = table[key].written_ns
            if key not in newest or written_ns > newest[key][0]:
                newest[key] = written_ns, number
    return [
        [key for key in table.rows if newest[key][1] == number]
        for number, table in enumerate(tables)
    ]
