import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extract.store import maintenance
from extract.store.foreign.importing import import_features
from extract.store.maintenance import compact, describe, remove_view, verify
from extract.store.manifest import ViewInfo
from extract.store.merging import merge
from extract.store.recipe import Recipe
from extract.store.shard import Shard
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.atomic import exclusive
from tests.extract.store import children
from tests.extract.store.foreign.files import row, write_tsv
from tests.extract.store.stores import add, holds, make_store, numbered, shard_files, snapshot

KEYS = numbered(6)


@pytest.fixture
def store(tmp_path):
    store = make_store(tmp_path / "store", KEYS, shard_size=2)
    add(store, KEYS[:1], version=1)
    return store


def is_whole(store):
    return store.keys() == KEYS and all(holds(store, k, version=int(k == KEYS[0])) for k in KEYS)


def test_compact_joins_shards_and_drops_outdated_records(store):
    entries = [store.table("a").entry(key) for key in KEYS]
    assert describe(store)["view_details"]["a"]["outdated_records"] == 1
    assert compact(store) == (4, 1)
    assert is_whole(store) and verify(store) == []
    assert [store.table("a").entry(key) for key in KEYS] == entries
    assert describe(store)["view_details"]["a"]["outdated_records"] == 0
    before = snapshot(store.path)
    assert compact(store) == (1, 1) and snapshot(store.path) == before


def test_compact_keeps_shards_within_their_limit(store, monkeypatch):
    monkeypatch.setattr(maintenance, "COMPACTED_SHARD_IMAGES", 4)
    compact(store)
    assert is_whole(store) and len(shard_files(store)) == 2
    assert max(len(shard.index.keys) for shard in store.table("a").shards) <= 4


def test_an_open_reader_follows_a_compaction(store):
    assert is_whole(store)
    compact(FeatureStore(store.path))
    assert is_whole(store)


@pytest.mark.parametrize("opened", range(4))
def test_a_store_opened_during_a_compaction_lacks_nothing(store, monkeypatch, opened):
    original, remaining = Shard.open, iter(range(opened))

    def open_late(path):
        if next(remaining, None) is None:
            monkeypatch.undo()
            compact(store)
        return original(path)

    monkeypatch.setattr(Shard, "open", open_late)
    assert is_whole(FeatureStore(store.path))
    assert len(shard_files(store)) == 1


def test_a_record_written_during_a_compaction_stays_the_newest(store, monkeypatch):
    original = maintenance.copy_records

    def copy_late(*args):
        add(FeatureStore(store.path), KEYS[1:2], version=2)
        original(*args)

    monkeypatch.setattr(maintenance, "copy_records", copy_late)
    compact(store)
    assert holds(store, KEYS[1], version=2)


def test_one_compaction_at_a_time(store):
    with (
        exclusive(store.path / ".compact.lock", ""),
        pytest.raises(InputError, match="already being compacted"),
    ):
        compact(store)


def test_a_compaction_killed_at_any_step_loses_nothing(store, tmp_path):
    def work(path, step):
        children.die_at_step(step)
        compact(FeatureStore(path))

    for step in range(100):
        path = shutil.copytree(store.path, tmp_path / str(step))
        status = children.run(work, path, step)
        copy = FeatureStore(path)
        assert is_whole(copy) and verify(copy) == []
        assert compact(copy)[1] == 1 and is_whole(copy)
        assert len(list((path / "views/a").iterdir())) == 3
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert status == 0 and step > 10


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.sampled_from(KEYS), max_size=4), st.booleans()),
        max_size=6,
    )
)
def test_any_history_of_writes_and_compactions_merges_as_a_dict_would(history):
    with tempfile.TemporaryDirectory() as folder:
        stores = [make_store(Path(folder, name)) for name in "012"]
        expected = {}
        for version, (number, keys, compacted) in enumerate(history):
            add(stores[number], keys, version=version, shard_size=2)
            expected |= dict.fromkeys(keys, version)
            if compacted:
                compact(stores[number])
        merged = merge([stores[2].path, stores[1].path], stores[0].path, overwrite=True)
        assert merged.keys() == sorted(expected)
        assert all(holds(merged, key, version=version) for key, version in expected.items())


@pytest.mark.parametrize("view", "ab")
def test_merge_refuses_two_photos_under_one_key(tmp_path, view):
    first = make_store(tmp_path / "1", ["x", "y"], "a", "umv")
    second = make_store(tmp_path / "2", ["x"], view, "umv")
    add(second, ["y"], view, version=1)
    with pytest.raises(InputError, match=r"1 key.* such as y in .*--overwrite"):
        merge([second.path, first.path], tmp_path / "out")
    assert not (tmp_path / "out").exists()
    merged = merge([second.path, first.path], tmp_path / "out", overwrite=True)
    assert holds(merged, "y", view, version=1)


def test_merge_tells_imported_images_apart_by_their_features(tmp_path):
    for name, variant in {"1": "a", "2": "a", "3": "b"}.items():
        import_features([write_tsv(tmp_path / f"{name}.tsv", [row("7", variant)])], tmp_path / name)
    assert merge([tmp_path / "1", tmp_path / "2"], tmp_path / "out").keys() == ["7"]
    with pytest.raises(InputError, match="such as 7"):
        merge([tmp_path / "3"], tmp_path / "out")


def test_merge_joins_views_leaves_its_sources_and_resumes(tmp_path, caplog):
    first = make_store(tmp_path / "in/1", ["x", "y"], "a", "umv")
    second = make_store(tmp_path / "in/2", ["x"], "b", "umv")
    sources = snapshot(tmp_path / "in")
    merged = merge([first.path, second.path, first.path], tmp_path / "out")
    assert (merged.views, merged.keys(), merged.keys(["a"])) == (["a", "b"], ["x"], ["x", "y"])
    assert holds(merged, "x", "b") and "such as y, lack a view" in caplog.text
    assert snapshot(tmp_path / "in") == sources
    before = snapshot(merged.path)
    merge([merged.path, first.path, second.path], merged.path)
    assert snapshot(merged.path) == before


@pytest.mark.parametrize(
    ("mode", "primary", "width", "reason"),
    [("umv", "a", 8, "mode umv"), ("amv", "b", 8, "primary b"), ("amv", "a", 9, "width is 9")],
)
def test_merge_refuses_other_kinds_before_writing(store, tmp_path, mode, primary, width, reason):
    other = FeatureStore.create(tmp_path / "other", mode, primary)
    other.add_view(ViewInfo(primary, Recipe(width=width)))
    with pytest.raises(InputError, match=reason):
        merge([store.path, other.path], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("mode", "view", "kept"), [("amv", "b", "a"), ("umv", "a", "b")])
def test_a_removal_killed_at_any_step_leaves_a_sound_store(tmp_path, mode, view, kept):
    def work(path, step):
        children.die_at_step(step)
        remove_view(FeatureStore(path), view)

    for step in range(100):
        path = make_store(tmp_path / str(step), KEYS, "ab", mode, shard_size=3).path
        status = children.run(work, path, step)
        store = FeatureStore(path)
        assert verify(store) == [] and store.keys() == KEYS
        if len(list((path / "views").iterdir())) > 1:
            remove_view(store, view)
        store = FeatureStore(path)
        assert (store.views, store.primary) == ([kept], kept) and holds(store, KEYS[0], kept)
        assert [folder.name for folder in path.glob("*/*")] == [kept, kept]
        if status == 0:
            break
    assert status == 0 and step > 6


@pytest.mark.parametrize(
    ("views", "view", "reason"),
    [
        ("ab", "a", "have the boxes of a.*--backbones b"),
        ("a", "a", "only view"),
        ("ab", "../..", "has no view"),
        ("ab", "b", "notes.txt is no part of the store"),
    ],
)
def test_removals_that_are_refused(tmp_path, views, view, reason):
    store = make_store(tmp_path, KEYS, views)
    (tmp_path / "views" / views[-1] / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=reason):
        remove_view(store, view)
    assert snapshot(tmp_path) == before
