import os
import zipfile

import numpy as np
import pytest

from extract.store.foreign.exporting import export_features
from extract.store.foreign.importing import import_features
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.errors import InputError
from multiview_core.files.guard import LEDGER_NAME
from tests.extract.store.foreign.files import decoded, read_tsv
from tests.extract.store.stores import WIDTH, add, holds, make_store, record, snapshot

KEY = "val/COCO_val2014_000000000042.jpg"
JOINED = np.hstack([record(KEY, view).regions.features for view in "ba"])


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "store", [KEY], "abc")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "exports" / "out"


@pytest.mark.parametrize(("format", "expected"), [("npz", JOINED), ("mcan", JOINED.T)])
def test_npz_joins_views_in_the_order_given(store, out, format, expected):
    export_features(store, out, format, ["b", "a"])
    with np.load(out / f"{KEY}.npz") as found:
        assert sorted(found) == ["bbox", "image_h", "image_w", "num_bbox", "x"]
        assert found["x"].dtype == np.float32
        np.testing.assert_array_equal(found["x"], expected)
        np.testing.assert_array_equal(found["bbox"], record(KEY).regions.boxes)
        assert [int(found[name]) for name in ("num_bbox", "image_h", "image_w")] == [3, 480, 640]


def test_tsv_numbers_coco_photos_and_has_the_width_first(store, out):
    export_features(store, out, "tsv", ["b", "a"])
    ((*head, boxes, features),) = read_tsv(out)
    assert head == ["42", "640", "480", "3"]
    np.testing.assert_array_equal(decoded(features, 3), JOINED)
    np.testing.assert_array_equal(decoded(boxes, 3), record(KEY).regions.boxes)


def test_tsv_keeps_keys_whose_numbers_collide(store, out):
    add(store, ["000000000042.jpg"], "abc")
    export_features(store, out, "tsv")
    assert [fields[0] for fields in read_tsv(out)] == ["000000000042.jpg", KEY]


@pytest.mark.parametrize("format", ["npz", "mcan", "tsv"])
def test_an_export_imports_as_it_was(tmp_path, out, format):
    keys = sorted(["a/1.jpg", "b/1.jpg", "a.v1.png", '"quoted".jpg', " x.jpg", "caf\udce9.jpg"])
    export_features(make_store(tmp_path / "store", keys), out, format)
    import_features([out], tmp_path / "again", "a")
    again = FeatureStore(tmp_path / "again")
    assert again.keys() == keys and all(holds(again, key) for key in keys)
    assert again.read(keys[0]).image_size == (480, 640)


def test_no_key_leaves_the_folder(tmp_path, out):
    inside = str(tmp_path / "absolute")
    keys = ["../x", "a/../../y", inside, "..", "z", "./z", "z.npz/z", "n" * 300, "n" * 300 + "/a"]
    skipped = export_features(make_store(tmp_path / "store", keys), out, "npz")
    written = {path for path in tmp_path.rglob("*.npz") if path.is_file()}
    names = ["__/x", "a/__/__/y", inside[1:], "..", "z"]
    assert written == {out / f"{name}.npz" for name in names}
    assert {item.image for item in skipped} == set(keys[5:])
    assert len((out / "skipped.jsonl").read_text().splitlines()) == 4
    np.testing.assert_array_equal(np.load(out / "z.npz")["x"], record("z").regions.features)


def test_what_cannot_be_a_row_is_listed(store, out):
    add(store, ["a\tb"], "abc")
    add(store, ["incomplete"])
    with StoreWriter(store) as writer:
        writer.add(dict.fromkeys("abc", Record("boxless", Regions(np.ones((2, WIDTH))))))
    skipped = export_features(store, out, "tsv")
    assert sorted(item.image for item in skipped) == ["a\tb", "boxless", "incomplete"]
    assert len(read_tsv(out)) == 1 and out.with_name("out.skipped.jsonl").exists()


def test_npz_resumes_and_follows_the_store(store, out):
    add(store, ["changed", "deleted"], "abc")
    export_features(store, out, "npz", ["a"])
    kept = snapshot(out / "val")
    (out / "deleted.npz").unlink()
    add(store, ["changed"], version=1)
    export_features(store, out, "npz", ["a"])
    assert snapshot(out / "val") == kept and (out / "deleted.npz").exists()
    expected = record("changed", version=1).regions.features
    np.testing.assert_array_equal(np.load(out / "changed.npz")["x"], expected)


def test_a_cut_tsv_is_completed(store, out):
    add(store, ["x", "y"], "abc")
    export_features(store, out, "tsv")
    whole = out.read_bytes()
    for length in (0, whole.index(b"\n") + 1, len(whole) // 2, len(whole)):
        out.write_bytes(whole[:length])
        export_features(store, out, "tsv")
        assert out.read_bytes() == whole


@pytest.mark.parametrize(
    ("first", "second", "views"),
    [("npz", "npz", "ba"), ("npz", "mcan", "ab"), ("tsv", "tsv", "ba")],
)
def test_other_settings_need_overwrite(store, out, first, second, views):
    export_features(store, out, first, "ab")
    before = snapshot(out.parent)
    with pytest.raises(InputError, match="--overwrite"):
        export_features(store, out, second, views)
    assert snapshot(out.parent) == before
    export_features(store, out, second, views, overwrite=True)
    assert [v[1] for v in snapshot(out.parent).values()] != [v[1] for v in before.values()]


def test_another_tools_file_is_not_replaced(store, out):
    (out / "val").mkdir(parents=True)
    np.savez(out / f"{KEY}.npz", x=1)
    with pytest.raises(InputError, match="--overwrite"):
        export_features(store, out, "npz")


def test_an_edited_npz_is_not_replaced_when_its_record_changes(store, out):
    export_features(store, out, "npz")
    with zipfile.ZipFile(path := out / f"{KEY}.npz", "a") as archive:
        archive.writestr("notes.txt", "mine")
    edited = path.read_bytes()
    add(store, [KEY], "abc", version=1)
    with pytest.raises(InputError, match="--overwrite"):
        export_features(store, out, "npz")
    assert path.read_bytes() == edited


def test_an_npz_export_resumes_without_its_ledger(store, out):
    export_features(store, out, "npz")
    (out / "val" / LEDGER_NAME).unlink()
    add(store, ["new"], "abc")
    assert export_features(store, out, "npz") == [] and (out / "new.npz").exists()


def test_a_pipe_is_not_a_tsv(store, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        export_features(store, tmp_path / "pipe", "tsv", overwrite=True)


def test_umv_views_go_one_at_a_time(tmp_path, out):
    store = make_store(tmp_path / "store", ["x"], "ab", "umv")
    with pytest.raises(InputError, match=r"UMV .* --views a"):
        export_features(store, out, "npz")
    assert not out.exists()
    assert export_features(store, out, "npz", ["b"]) == [] and (out / "x.npz").exists()


def test_the_published_samples_come_back_to_fp16_precision(shared, tmp_path):
    folder, name = shared / "data/formats", "COCO_val2014_000000000042"
    import_features([folder / "lxmert_obj36.tsv", folder / f"{name}.npz"], tmp_path / "store")
    store = FeatureStore(tmp_path / "store")
    for format in ("tsv", "npz", "mcan"):
        export_features(store, tmp_path / format, format)

    rows = {fields[0]: fields for fields in read_tsv(tmp_path / "tsv")}
    for key, height, width, *_, count, boxes, features in read_tsv(folder / "lxmert_obj36.tsv"):
        assert rows[key][1:5] == [width, height, count, boxes]
        expected = decoded(features, count).astype("f2")
        np.testing.assert_array_equal(decoded(rows[key][5], count), expected)

    original, ours = np.load(folder / f"{name}.npz"), np.load(tmp_path / f"npz/{name}.npz")
    np.testing.assert_array_equal(ours["x"], original["x"].astype("f2"))
    np.testing.assert_array_equal(np.load(tmp_path / f"mcan/{name}.jpg.npz")["x"].T, ours["x"])
    for field in ("bbox", "num_bbox", "image_h", "image_w"):
        np.testing.assert_array_equal(ours[field], original[field], strict=True)
