import os
import resource
import signal

import pytest

from extract.store.maintenance import tidy, verify
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.files.atomic import write_json_once
from tests.extract.store import children
from tests.extract.store.stores import add, holds, make_store, numbered, record, shard_files


def test_shards_are_sealed_by_count_and_by_time(tmp_path):
    store = make_store(tmp_path, numbered(5), shard_size=2)
    assert sorted(len(shard.index.keys) for shard in store.table("a").shards) == [1, 2, 2]
    with StoreWriter(store, seal_seconds=0) as writer:
        writer.add({"a": record("due")})
        assert holds(FeatureStore(tmp_path), "due")
    with StoreWriter(store) as writer:
        writer.add({"a": record("open")})
        assert "open" not in FeatureStore(tmp_path).keys()  # noqa: SIM118 (it is no dict)


def test_a_shard_grows_over_several_commits(tmp_path):
    store = make_store(tmp_path, numbered(12), regions=100_000)
    (shard,) = shard_files(store)
    assert 38e6 < shard.stat().st_size < 39e6
    assert all(holds(store, key, regions=100_000) for key in ("0000.jpg", "0011.jpg"))


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError, BrokenPipeError])
def test_an_error_elsewhere_keeps_the_finished_images(tmp_path, error):
    store = make_store(tmp_path)
    with pytest.raises(error), StoreWriter(store) as writer:
        writer.add({"a": record("x")})
        raise error
    assert holds(FeatureStore(tmp_path), "x")


def test_processes_make_and_fill_one_store_at_once(tmp_path):
    def fill(number):
        make_store(tmp_path / "store", [*numbered(9, 9 * number), "shared"], "ab", shard_size=3)

    processes = [children.start(fill, number) for number in range(4)]
    assert [children.wait(process) for process in processes] == [0] * 4
    store = FeatureStore(tmp_path / "store")
    assert store.keys() == [*numbered(36), "shared"] and verify(store) == []
    assert all(holds(store, key, view) for key in numbered(36) for view in "ab")


def test_a_kill_at_any_step_costs_only_the_open_shard(tmp_path):
    keys, counts = numbered(4), []

    def write(path, step):
        children.die_at_step(step)
        add(FeatureStore(path), keys, "ab", shard_size=2)

    for step in range(100):
        path = make_store(tmp_path / str(step), views="ab").path
        status = children.run(write, path, step)
        store = FeatureStore(path)
        kept = store.keys()
        assert verify(store) == [] and set(store.keys(["b"])) <= set(store.keys(["a"]))
        assert kept == keys[: len(kept)]
        counts.append(len(kept))
        add(store, keys[len(kept) :], "ab")
        tidy(store, "ab")
        assert all(holds(store, key, view) for key in keys for view in "ab")
        assert all(shard.with_suffix(".index").exists() for shard in shard_files(store))
        assert not list(path.rglob("*.partial"))
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert status == 0 and counts == sorted(counts) and set(counts) == {0, 2, 4}


def test_a_live_writers_file_is_not_swept_away(tmp_path):
    store = make_store(tmp_path)
    with StoreWriter(store) as writer:
        writer.add({"a": record("large", regions=300_000)})
        assert list(tmp_path.rglob("*.partial"))
        assert children.run(add, store, ["other"]) == 0
    assert store.keys() == ["large", "other"]


@pytest.mark.parametrize("limit", [0, 5000, 20_000, 1_000_000])
@pytest.mark.parametrize("regions", [40_000, 300_000], ids=["when sealing", "when adding"])
def test_a_failed_write_is_an_os_error_and_leaves_the_store_sound(tmp_path, limit, regions):
    store = make_store(tmp_path, ["kept"])

    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(OSError, match="is the disk full") as caught:
            add(store, ["large"], regions=regions)
        assert caught.value.errno and str(tmp_path) in caught.value.filename

    assert children.run(write) == 0
    assert verify(store) == [] and store.keys() == ["kept"]
    assert not list(tmp_path.rglob("*.partial"))


def test_a_manifest_is_written_once_without_hard_links_too(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    for value in (1, 2):
        write_json_once(tmp_path / "a.json", value)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.json", "1\n")]
