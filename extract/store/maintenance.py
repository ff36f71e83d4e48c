"""Looking after stores: describing, verifying, repairing, compacting and merging them."""

import logging
import math
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from extract.store.manifest import StoreManifest, view_folder
from extract.store.shard import Shard
from extract.store.store import FeatureStore
from extract.store.table import ViewTable
from extract.store.writer import SHARD_BYTES, StoreWriter
from multiview_core.errors import InputError, JobError
from multiview_core.files.atomic import exclusive, remove_abandoned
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
    problems = []
    if store.views and store.mode == "amv" and store.primary not in store.views:
        problems.append(f"{store.path}: the primary view {store.primary} is missing")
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
        if shard.index_problem:
            problems.append(f"{shard.index_path}: {shard.index_problem}")
        elif shard.lacks_index_file and not shard.problem:
            log.warning("%s is missing; `feature-store compact` writes it.", shard.index_path)
    store.refresh()
    return problems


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
            elif not shard.problem and shard.lacks_index_file:
                shard.write_index()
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
                _copy(table, kept, writer, view, lambda count: None)
            for shard, _ in holding:
                shard.delete()
    store.refresh()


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
                _copy(table, (key for _, keys in group for key in keys), writer, view, advance)
            for shard, _ in group:
                shard.delete()
    store.refresh()


def _copy(
    table: ViewTable, keys: Iterable[str], writer: StoreWriter, view: str, advance: Advance
) -> None:
    for key in keys:
        writer.copy(view, table[key], table.read(key)[0])
        advance(1)


def merge(paths: Sequence[Path], out: Path) -> FeatureStore:
    """Copy the newest record of every image and view into `out`, which may hold some already."""
    sources = [FeatureStore(path) for path in paths]
    stores = [FeatureStore(out), *sources] if FeatureStore.exists(out) else sources
    _check_compatible(stores)
    target = FeatureStore.create(out, stores[0].mode, stores[0].primary)
    for source in sources:
        for view in source.views:
            target.add_view(source.info(view))
    for view in target.views:
        tables = [store.table(view) for store in [target, *sources] if view in store.views]
        _, *wanted = _newest_keys(tables, view)
        with (
            track(f"Merging {view}", sum(map(len, wanted))) as advance,
            StoreWriter(target, COMPACTED_SHARD_IMAGES) as writer,
        ):
            for table, keys in zip(tables[1:], wanted, strict=True):
                _copy(table, keys, writer, view, advance)
    warn_of_incomplete_images(target)
    return target


def warn_of_incomplete_images(store: FeatureStore) -> None:
    if incomplete := store.incomplete_keys(store.views):
        log.warning(
            "%d image(s) in %s, such as %s, lack a view or have views that disagree.",
            *(len(incomplete), store.path, incomplete[0]),
        )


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


def _newest_keys(tables: Sequence[ViewTable], view: str) -> list[list[str]]:
    """Return for each table the keys whose newest record it holds. The first table wins ties."""
    newest: dict[str, tuple[int, int, object]] = {}
    clashes = set()
    for number, table in enumerate(tables):
        for key in table.rows:
            entry, best = table[key], newest.get(key)
            origin = entry.source.digest or entry.source  # imports have no digest
            if best and best[2] != origin:
                clashes.add(key)
            if not best or entry.written_ns > best[0]:
                newest[key] = entry.written_ns, number, origin
    if clashes:
        log.warning(
            "%d key(s) in %s, such as %s, come from different files in different stores. The "
            "newest record of each is kept.",
            *(len(clashes), view, min(clashes)),
        )
    return [
        [key for key in table.rows if newest[key][1] == number]
        for number, table in enumerate(tables)
    ]
