import os
import shutil

import pytest

from extract.store import shard as shard_module
from extract.store.maintenance import compact, remove_view, tidy, verify
from extract.store.merging import merge
from extract.store.store import FeatureStore
from multiview_core.errors import DamagedStoreError
from tests.extract.store.stores import add, flip, holds, make_store, record, shard_files, shard_of


def alter(path):
    """One bit of the features of x, or of an index's last column."""
    found = path.read_bytes().find(record("x").regions.features.tobytes())
    flip(path, found if path.suffix == ".mdb" else -1)


DAMAGES = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "cut by a byte": lambda path: os.truncate(path, path.stat().st_size - 1),
    "cut to a stub": lambda path: os.truncate(path, 10),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "altered": alter,
    "deleted": lambda path: path.unlink(),
}
each_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "store", ["x", "y"], shard_size=1)


@each_damage
def test_a_damaged_shard_is_named_and_the_rest_stays_readable(store, damage):
    shard = shard_of(store, "x")
    assert holds(store, "x")
    damage(shard)
    for reader in (store, FeatureStore(store.path)):  # opened before the damage, and after
        with pytest.raises(DamagedStoreError, match=shard.name):
            reader.read("x")
        assert holds(reader, "y")
    (problem,) = verify(store)
    assert problem.startswith(f"{shard}: ")


@each_damage
def test_nothing_is_compacted_or_merged_past_damage(store, damage, tmp_path):
    damage(shard_of(store, "x"))
    before = shard_files(store)
    with pytest.raises(DamagedStoreError):
        merge([store.path], tmp_path / "merged")
    with pytest.raises(DamagedStoreError):
        compact(FeatureStore(store.path))
    assert set(before) <= set(shard_files(store))


@each_damage
def test_the_advised_repair_works(store, damage):
    damage(shard := shard_of(store, "x"))
    shard.unlink(missing_ok=True)
    store = FeatureStore(store.path)
    assert store.table("a").entry("x") is None
    add(store, ["x"])
    tidy(store, "a")
    assert verify(store) == [] and store.keys() == ["x", "y"]


@each_damage
def test_an_index_is_made_again_from_its_shard(store, damage):
    index = shard_of(store, "x").with_suffix(".index")
    original = index.read_bytes()
    damage(index)
    store = FeatureStore(store.path)
    assert store.keys() == ["x", "y"] and holds(store, "x")
    named = [problem.partition(": ")[0] for problem in verify(store)]
    assert named == ([str(index)] if index.exists() else [])
    tidy(store, "a")
    assert index.read_bytes() == original


@pytest.mark.parametrize("name", [name for name in DAMAGES if name != "deleted"])
def test_a_new_index_never_vouches_for_a_damaged_shard(store, name):
    shard = shard_of(store, "x")
    DAMAGES[name](shard)
    shard.with_suffix(".index").write_bytes(b"damaged later")
    tidy(store, "a")
    assert any(problem.startswith(f"{shard}: ") for problem in verify(store))


def test_an_outdated_record_does_not_stand_in_for_a_lost_one(store):
    add(store, ["x"], version=1)
    shard_of(store, "x").unlink()
    store = FeatureStore(store.path)
    for attempt in (store.keys, lambda: store.read("x")):
        with pytest.raises(DamagedStoreError, match="missing"):
            attempt()


def test_swapped_shards_give_no_wrong_image(store):
    shutil.copy(shard_of(store, "y"), shard_of(store, "x"))
    with pytest.raises(DamagedStoreError, match="holds 'y' instead"):
        store.read("x")


def test_a_copied_store_is_checked_once(store, monkeypatch):
    for shard in shard_files(store):
        os.utime(shard.with_suffix(".index"), (1, 1))
    checked, checksum = [], shard_module._file_crc32
    monkeypatch.setattr(shard_module, "_file_crc32", lambda p: checked.append(p) or checksum(p))
    for _ in range(2):
        tidy(store, "a")
    assert sorted(checked) == shard_files(store)


def test_a_shard_that_is_lost_with_its_index_is_noticed_and_made_again(store):
    shard = shard_of(store, "x")
    shard.unlink()
    shard.with_suffix(".index").unlink()
    assert verify(store) == [f"{shard}: it is missing"]
    with pytest.raises(DamagedStoreError, match=shard.name):
        store.keys()
    add(store, ["x"])
    tidy(store, "a")
    assert verify(store) == [] and store.keys() == ["x", "y"]


@pytest.mark.parametrize(("mode", "view"), [("amv", "a"), ("amv", "b"), ("umv", "a")])
def test_a_lost_view_is_reported_until_it_is_made_again(tmp_path, mode, view):
    store = make_store(tmp_path, ["x", "y"], "ab", mode)
    shutil.rmtree(tmp_path / "views" / view)
    (problem,) = verify(store)
    assert problem.startswith(f"{tmp_path}/views/{view}: the whole view is missing")
    assert verify(make_store(tmp_path, ["x"], "ab", mode)) == []


def test_a_damaged_entry_of_the_inventory_is_named_and_written_again(store):
    flip(entry := next(store.path.rglob("*.entry")), -1)
    (problem,) = verify(store)
    assert problem.startswith(f"{entry}: ") and store.keys() == ["x", "y"]
    tidy(store, "a")
    assert verify(store) == []


def test_a_lost_view_can_be_given_up(tmp_path):
    store = make_store(tmp_path, ["x"], "ab")
    shutil.rmtree(tmp_path / "views/b")
    remove_view(store, "b")
    assert verify(store) == []


def test_compacting_gives_an_inventory_to_a_store_that_has_none(tmp_path):
    store = make_store(tmp_path, ["x"], "ab")
    shutil.rmtree(tmp_path / "inventory")
    assert verify(store) == []
    compact(store)
    shutil.rmtree(tmp_path / "views/b")
    assert len(verify(store)) == 1
