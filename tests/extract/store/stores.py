"""Small stores whose every record can be told from its key, view and version."""

import zlib

import numpy as np

from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions, SourceFile, content_hash
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter

WIDTH = 8


def random(*seed):
    return np.random.default_rng(zlib.crc32(ascii(seed).encode()))


def record(key, view="a", version=0, regions=3):
    """Views of one version share their boxes and source, as in AMV."""
    features = random(key, view, version).normal(size=(regions, WIDTH)).astype("f2")
    boxes = random(key, version).uniform(0, 400, (regions, 4)).astype("f4")
    source = SourceFile(10, 20, content_hash(ascii((key, version)).encode()))
    return Record(key, Regions(features, boxes), (480, 640), source)


def make_store(path, keys=(), views="a", mode="amv", **options):
    store = FeatureStore.create(path, mode, views[0])
    for view in views:
        store.add_view(ViewInfo(view, Recipe(width=WIDTH)))
    add(store, keys, views, **options)
    return store


def add(store, keys, views="a", shard_size=100, **options):
    with StoreWriter(store, shard_size) as writer:
        for key in keys:
            writer.add({view: record(key, view, **options) for view in views})


def holds(store, key, view="a", **options):
    found, expected = store.read(key, view), record(key, view, **options)
    return found.key == key and np.array_equal(found.regions.features, expected.regions.features)


def shard_files(store, view="a"):
    return sorted((store.path / "views" / view).glob("*.mdb"))


def shard_of(store, key, view="a"):
    return next(shard.path for shard, keys in store.table(view).current_keys() if key in keys)


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x40
    path.write_bytes(content)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def numbered(count, start=0):
    return [f"{number:04}.jpg" for number in range(start, start + count)]
