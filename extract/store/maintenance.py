"""Looking after stores: describing, verifying, repairing, compacting and pruning them."""

import logging
import math
import shutil
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Any

from extract.store.manifest import (
    INVENTORY_FOLDER,
    STORE_MANIFEST,
    VIEW_MANIFEST,
    VIEWS_FOLDER,
    StoreManifest,
    inventory_folder,
    view_folder,
)
from extract.store.shard import INDEX_SUFFIX, SHARD_SUFFIX, Shard
from extract.store.store import FeatureStore
from extract.store.table import ViewTable
from extract.store.writer import SHARD_BYTES, StoreWriter
from multiview_core.errors import InputError, JobError
from multiview_core.files.atomic import exclusive, remove_abandoned, write_json
from multiview_core.jobs.progress import Advance, track, tracked

log = logging.getLogger(__name__)

COMPACTED_SHARD_IMAGES = 100_000


def describe(store: FeatureStore) -> dict[str, Any]:
    """Return what `feature-store info --json` prints."""
    details = {}
    for view in store.views:
        table, info = store.table(view), store.info(view)
        regions = table.columns["regions"][list(table.rows.values())]
        details[view] = {
            "images": len(table.rows),
            "width": info.width,
            "min_regions": int(regions.min()) if len(regions) else 0,
            "max_regions": int(regions.max(initial=0)),
            "shards": len(table.shards),
            "damaged_shards": len(table.losses()),
            "outdated_records": len(table.columns) - len(table.rows) - len(table.lost),
            "bytes": sum(s.path.stat().st_size for s in table.shards if not s.problem),
            "recipe": info.recipe.to_json(),
            "provenance": info.provenance,
        }
    return {
        "format_version": StoreManifest.read(store.path).format_version,
        "mode": store.mode,
        "primary": store.primary,
        "images": len(store.complete_keys(store.views)),
        "views": store.views,
        "view_details": details,
    }


def verify(store: FeatureStore) -> list[str]:
    """Read every byte, and return a line for each bad or missing file."""
    store.refresh()
    shards = [shard for view in store.views for shard in store.table(view).shards]
    problems = _missing_views(store)
    for shard in tracked("Verifying", shards, len(shards), "shards"):
        try:
            shard.check()
        except FileNotFoundError:
            raise JobError(
                f"{shard.path} went away while the store was being verified. If it is being "
                "compacted, verify it afterwards."
            ) from None
        if shard.problem:
            problems.append(f"{shard.path}: {shard.problem}")
        if shard.has_damaged_entry():
            problems.append(f"{shard.entry_path}: it is not a copy of the index")
        if shard.index_problem:
            problems.append(f"{shard.index_path}: {shard.index_problem}")
        elif shard.lacks_index_file and not shard.problem:
            log.warning("%s is missing; `feature-store compact` writes it.", shard.index_path)
    store.refresh()
    return problems


def _missing_views(store: FeatureStore) -> list[str]:
    listed = {path.name for path in (store.path / INVENTORY_FOLDER).glob("[!.]*/")}
    if store.views and store.mode == "amv":
        listed.add(view_folder(store.path, store.primary).name)
    missing = listed - {view_folder(store.path, view).name for view in store.views}
    return [
        f"{store.path / VIEWS_FOLDER / name}: the whole view is missing. Make it again, or give it "
        "up with `feature-store remove`"
        for name in sorted(missing)
    ]


def tidy(store: FeatureStore, views: Iterable[str]) -> None:
    """Write lost indexes again, and drop damaged shards whose records have all been replaced."""
    for view in views:
        table = store.table(view, check_touched=True)
        losses = table.losses()
        remove_abandoned(view_folder(store.path, view))
        for shard in table.shards:
            if shard.problem and shard not in losses:
                log.info("Removing the damaged shard %s, whose images were made again.", shard.path)
                shard.delete()
            elif not shard.problem:
                if shard.lacks_index_file:
                    shard.write_index()
                shard.enter_in_inventory()
    store.refresh()


def compact(store: FeatureStore) -> tuple[int, int]:
    """Join small shards and drop outdated records. Returns the shard counts before and after.

    Old shards go as soon as their records are in sealed new ones, so a kill loses nothing and
    the spare disk needed is that of two shards.
    """
    before = _count_shards(store)
    with exclusive(store.path / ".compact.lock", f"{store.path} is already being compacted."):
        tidy(store, store.views)
        for view in store.views:
            store.table(view).require_whole()
        for view in store.views:
            _compact_view(store, view)
    return before, _count_shards(store)


def remove(store: FeatureStore, keys: Collection[str]) -> None:
    """Delete every record of these images, by writing their shards again without them."""
    busy = f"Waiting for another job that is rewriting shards of {store.path}."
    with exclusive(store.path / ".compact.lock", busy, wait=True):
        for view in store.views:
            table = store.table(view, check_touched=True)
            holding = [
                (shard, current)
                for shard, current in table.current_keys()
                if shard.index and not shard.problem and not set(shard.index.keys).isdisjoint(keys)
            ]
            kept = (key for _, current in holding for key in current if key not in keys)
            with StoreWriter(store, COMPACTED_SHARD_IMAGES, math.inf) as writer:
                copy_records(table, kept, writer, view, lambda count: None)
            for shard, _ in holding:
                shard.delete()
    store.refresh()


def remove_view(store: FeatureStore, view: str) -> None:
    """Delete a view. One rename takes it out of the store, and a rerun finishes after a kill."""
    folder = view_folder(store.path, view)
    removed = folder.with_name(f".removed-{folder.name}")
    with exclusive(store.path / ".compact.lock", f"{store.path} is being compacted. Try later."):
        store.refresh()
        resumes = removed.exists()
        if resumes:
            shutil.rmtree(removed)
        if view in store.views or not (resumes or inventory_folder(folder).exists()):
            _check_removable(store, view)
            if view == store.primary:
                store.primary = store.views[1]
                manifest = StoreManifest(store.mode, store.primary)
                write_json(store.path / STORE_MANIFEST, asdict(manifest))
        if inventory_folder(folder).exists():
            shutil.rmtree(inventory_folder(folder))
        if view in store.views:
            shutil.rmtree(folder.rename(removed))
    store.refresh()


def _check_removable(store: FeatureStore, view: str) -> None:
    folder = view_folder(store.path, store.info(view).name)
    others = [name for name in store.views if name != view]
    if not others:
        raise InputError(f"{view} is the only view of {store.path}. Delete the store instead.")
    if store.mode == "amv" and view == store.primary:
        raise InputError(
            f"The other views of {store.path} have the boxes of {view}, its primary. For a store "
            f"without it, run extract-features --backbones {','.join(others)} --out NEW"
        )
    if folder.is_symlink():
        raise InputError(f"{folder} is a link, which other stores may share. Delete it by hand.")
    for path in folder.glob("[!.]*"):
        if path.name != VIEW_MANIFEST and path.suffix not in (SHARD_SUFFIX, INDEX_SUFFIX):
            raise InputError(f"{path} is no part of the store. Move it away first.")


def _count_shards(store: FeatureStore) -> int:
    return sum(len(store.table(view).shards) for view in store.views)


def _compaction_groups(table: ViewTable) -> list[list[tuple[Shard, list[str]]]]:
    """Group shards, with their current keys, so that each group fits into one new shard.

    A shard that would stay alone and has no outdated record is left out.
    """
    groups: list[list[tuple[Shard, list[str]]]] = [[]]
    size = images = 0
    for shard, keys in table.current_keys():
        shard_size = int(table.column("bytes", keys).sum())
        size, images = size + shard_size, images + len(keys)
        if size > SHARD_BYTES or images > COMPACTED_SHARD_IMAGES:
            groups.append([])
            size, images = shard_size, len(keys)
        groups[-1].append((shard, keys))
    return [
        group
        for group in groups
        if len(group) > 1 or any(s.index and len(keys) < len(s.index.keys) for s, keys in group)
    ]


def _compact_view(store: FeatureStore, view: str) -> None:
    table = store.table(view)
    groups = _compaction_groups(table)
    total = sum(len(keys) for group in groups for _, keys in group)
    with track(f"Compacting {view}", total) as advance:
        for group in groups:
            with StoreWriter(store, COMPACTED_SHARD_IMAGES, math.inf) as writer:
                copy_records(
                    table, (key for _, keys in group for key in keys), writer, view, advance
                )
            for shard, _ in group:
                shard.delete()
    store.refresh()


def copy_records(
    table: ViewTable, keys: Iterable[str], writer: StoreWriter, view: str, advance: Advance
) -> None:
    for key in keys:
        writer.copy(view, table[key], table.read(key)[0])
        advance(1)


def warn_of_incomplete_images(store: FeatureStore) -> None:
    if incomplete := store.incomplete_keys(store.views):
        log.warning(
            "%d image(s) in %s, such as %s, lack a view or have views that disagree.",
            *(len(incomplete), store.path, incomplete[0]),
        )
