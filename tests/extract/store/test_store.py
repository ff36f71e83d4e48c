import json
import os
import pickle
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from extract.store.maintenance import verify
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import FeatureRangeError, Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.errors import InputError
from tests.extract.store import children
from tests.extract.store.stores import (
    WIDTH,
    add,
    holds,
    make_store,
    numbered,
    record,
    shard_files,
    snapshot,
)


def test_the_newest_record_wins_within_and_across_shards(tmp_path):
    store = make_store(tmp_path, ["x", "y"])
    with StoreWriter(store) as writer:
        for version in (1, 2):
            writer.add({"a": record("x", version=version)})
    store = FeatureStore(tmp_path)
    assert store.keys() == ["x", "y"]
    assert holds(store, "x", version=2) and holds(store, "y")


def test_the_newest_record_wins_after_a_clock_that_ran_ahead(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: 2**62)
        make_store(tmp_path, ["x"])
    add(FeatureStore(tmp_path), ["x"], version=1)
    assert holds(FeatureStore(tmp_path), "x", version=1)


def test_odd_keys_stay_apart(tmp_path):
    keys = ["d/" * 600 + "1.jpg", "d/" * 600 + "2.jpg", "caf\udce9.jpg", "caf\udce8.jpg"]
    keys += ["café.jpg", "cafe\u0301.jpg", "index", "a\nb", "😀", " ", "A", "a"]
    store = make_store(tmp_path / "my störe", keys)
    assert store.keys() == sorted(keys) and all(holds(store, key) for key in keys)


def test_a_store_under_a_name_that_is_not_utf8_is_read_but_not_made(tmp_path):
    odd = tmp_path / "caf\udce9"
    with pytest.raises(InputError, match="not valid UTF-8"):
        FeatureStore.create(odd, "amv", "a")
    make_store(tmp_path / "store", ["x"]).path.rename(odd)
    assert holds(FeatureStore(odd), "x")


def test_view_names_need_not_be_file_names(tmp_path):
    views = ["hf:a/b", "hf:a-b", "HF:A/B", "../up", "日本"]
    make_store(tmp_path / "store", ["x"], views)
    store = FeatureStore(tmp_path / "store")
    assert store.views == views and all(holds(store, "x", view) for view in views)
    assert len(list((store.path / "views").iterdir())) == len(views)


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (Record("x", Regions(np.full((3, WIDTH), 1e5))), FeatureRangeError),
        (Record("x", Regions(np.ones((3, WIDTH + 1)))), InputError),
        *((record(key), InputError) for key in ("", "a\0b", "\ud83d\udc00")),
    ],
)
def test_a_refused_image_adds_no_view_and_costs_no_other_image(tmp_path, bad, error):
    store = make_store(tmp_path, views="ab")
    with StoreWriter(store) as writer:
        writer.add({view: record("good", view) for view in "ab"})
        with pytest.raises(error):
            writer.add({"a": record("x"), "b": bad})
    assert store.keys(["a"]) == store.keys(["b"]) == ["good"]


@pytest.mark.parametrize(("mode", "expected"), [("amv", ["same"]), ("umv", ["moved", "same"])])
def test_an_image_counts_only_if_its_views_agree(tmp_path, mode, expected):
    store = make_store(tmp_path, ["same", "changed", "moved"], "ab", mode)
    add(store, ["changed", "lonely"], version=1)
    with StoreWriter(store) as writer:
        writer.add({"a": replace(record("moved"), regions=record("elsewhere").regions)})
    assert store.keys() == expected
    assert len(store.keys(["a"])) == 4


def test_aligned_views_without_boxes_must_have_as_many_regions(tmp_path):
    store = make_store(tmp_path, views="ab")
    with StoreWriter(store) as writer:
        for key, count in (("same", 3), ("fewer", 2)):
            writer.add({"a": record(key), "b": Record(key, Regions(np.ones((count, WIDTH))))})
    assert store.keys() == ["same"]


def test_another_recipe_is_refused_by_its_difference(tmp_path):
    store = FeatureStore.create(tmp_path, "amv", "a")
    store.add_view(
        ViewInfo("a", Recipe.from_json({"width": 8, "input": {"size": (1, 2)}}), {"device": "cpu"})
    )
    before = snapshot(tmp_path)
    store.add_view(
        ViewInfo("a", Recipe.from_json({"width": 8, "input": {"size": (1, 2)}}), {"device": "cuda"})
    )
    with pytest.raises(InputError, match=r"input.size is \[1, 3\] instead of \[1, 2\]"):
        store.add_view(ViewInfo("a", Recipe.from_json({"width": 8, "input": {"size": (1, 3)}})))
    with pytest.raises(InputError, match="mode amv, not umv"):
        FeatureStore.create(tmp_path, "umv", "a")
    assert snapshot(tmp_path) == before


def test_what_is_no_store_is_neither_read_nor_written_to(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        FeatureStore(tmp_path / "absent")
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        FeatureStore.create(tmp_path, "amv", "a")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        FeatureStore(tmp_path)


@pytest.mark.parametrize("name", ["store.json", "views/a/view.json"])
@pytest.mark.parametrize("content", [None, "", "[]", "{}"])
def test_a_damaged_manifest_is_named(tmp_path, name, content):
    make_store(tmp_path, ["x"])
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        FeatureStore(tmp_path)


def test_a_copied_view_folder_is_named(tmp_path):
    make_store(tmp_path, ["x"])
    shutil.copytree(tmp_path / "views/a", tmp_path / "views/a copy")
    with pytest.raises(InputError, match="a copy holds the view a"):
        FeatureStore(tmp_path)


def test_opening_reads_no_features(tmp_path):
    (shard,) = shard_files(make_store(tmp_path, ["x"]))
    shard.write_bytes(bytes(shard.stat().st_size))
    assert FeatureStore(tmp_path).keys() == ["x"]


def test_reading_needs_no_write_permission():
    def read(folder):
        if os.getuid() == 0:  # root ignores permissions
            os.setuid(65534)
        store = FeatureStore(folder)
        assert holds(store, "x") and verify(store) == []
        with pytest.raises(PermissionError):
            add(store, ["y"])

    with tempfile.TemporaryDirectory() as name:  # unlike tmp_path, any user can reach it
        folder = make_store(Path(name), ["x"]).path
        for path in [folder, *folder.rglob("*")]:
            path.chmod(0o555)
        assert children.run(read, folder) == 0


def test_readers_share_a_store_across_objects_threads_and_forks(tmp_path):
    keys = numbered(40)
    make_store(tmp_path / "store", keys, shard_size=8)
    (tmp_path / "link").symlink_to("store")
    first, second = FeatureStore(tmp_path / "store"), FeatureStore(tmp_path / "link")
    assert holds(first, keys[0])

    def read_all(store):
        assert all(holds(store, key) for key in keys)

    descriptors = len(list(Path("/dev/fd").iterdir()))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_all, [first, second, pickle.loads(pickle.dumps(first))] * 3))
    assert len(list(Path("/dev/fd").iterdir())) <= descriptors
    assert [children.run(read_all, store) for store in (first, second)] == [0, 0]
    read_all(first)
