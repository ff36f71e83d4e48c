import os

import numpy as np
import pytest

from extract.store.foreign import tsv
from extract.store.foreign.importing import DEFAULT_VIEW, ImportResult, import_features
from extract.store.maintenance import verify
from extract.store.store import FeatureStore
from extract.views.registry import is_view
from multiview_core.errors import InputError
from tests.extract.store.foreign.files import features, row, stored, write_tsv
from tests.extract.store.stores import make_store, shard_files, snapshot


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def load(tmp_path, out):
    def run(name, rows, **options):
        return import_features([write_tsv(tmp_path / name, rows)], out, **options)

    return run


def test_the_default_view_is_no_real_one(load, out):
    load("r101.tsv", [row("1")])
    store = FeatureStore(out)
    assert (store.mode, store.views) == ("amv", [DEFAULT_VIEW]) and not is_view(DEFAULT_VIEW)
    assert store.info(DEFAULT_VIEW).recipe.to_json() == {"imported": True, "width": 5}


def test_an_interrupted_import_resumes_without_decoding_again(tmp_path, out, monkeypatch):
    source = write_tsv(tmp_path / "a.tsv", map(row, "1234"))
    parse, parsed = tsv._parse, []

    def parse_until_interrupted(fields, header):
        parsed.append(fields[0])
        if len(parsed) == 3:
            raise KeyboardInterrupt
        return parse(fields, header)

    monkeypatch.setattr(tsv, "_parse", parse_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        import_features([source], out)
    assert import_features([source], out) == ImportResult(2, 2, [])
    assert parsed == list("12334")
    before = snapshot(out)
    os.utime(source, (1, 1))
    assert import_features([source], out) == ImportResult(0, 4, [])
    assert snapshot(out) == before


def test_a_mended_row_is_added_and_leaves_the_list(load, out):
    assert len(load("a.tsv", [row("1"), row("2")[:5]]).skipped) == 1
    assert (out / "skipped.jsonl").exists()
    assert load("a.tsv", [row("1"), row("2")]) == ImportResult(1, 1, [])
    assert not (out / "skipped.jsonl").exists()


def test_importing_again_repairs_a_lost_shard(load, out):
    load("a.tsv", [row("1")])
    shard_files(FeatureStore(out), DEFAULT_VIEW)[0].unlink()
    load("a.tsv", [row("1")])
    assert verify(FeatureStore(out)) == [] and stored(FeatureStore(out), "1")


def test_other_features_for_the_same_ids_are_not_taken_for_done(load, out):
    load("a.tsv", [row("1")])
    os.utime(out.parent / "a.tsv", (1, 1))
    other = write_tsv(out.parent / "b.tsv", [row("1", "b")])
    os.utime(other, (2, 2))
    with pytest.raises(InputError, match="give --view a new name"):
        import_features([other], out)
    assert stored(FeatureStore(out), "1")


def test_amv_takes_noise_but_no_other_boxes(load, out):
    load("a.tsv", map(row, "1234"), view="a")
    rows = [row("1", "b"), row("2", "b", shift=0.1), row("3", "b", shift=1), row("4", "b", count=2)]
    result = load("b.tsv", rows, view="b")
    assert [(s.image, "--mode umv" in s.reason) for s in result.skipped] == [
        ("3", True),
        ("4", True),
    ]
    store = FeatureStore(out)
    assert store.keys() == ["1", "2"] and stored(store, "2", view="b", under="b")
    assert store.read("2", "a").boxes_hash == store.read("2", "b").boxes_hash


def test_amv_aligns_whichever_view_comes_first(load, out):
    load("a1.tsv", [row("1")], view="a")
    load("b.tsv", [row("1", "b"), row("2", "b", shift=0.01)], view="b")
    load("a2.tsv", [row("2")], view="a")
    assert FeatureStore(out).keys() == ["1", "2"]


def test_a_view_that_never_agrees_is_not_added(load, out):
    load("a.tsv", [row("1")], view="a")
    before = snapshot(out)
    with pytest.raises(InputError, match="away from those of a"):
        load("b.tsv", [row("1", "b", shift=5)], view="b")
    assert snapshot(out) == before


def test_amv_without_boxes_says_what_it_could_not_check(load, out, caplog):
    load("a.tsv", [row("1")], view="a")
    np.save(out.parent / "1.npy", features("1", "b"))
    import_features([out.parent / "1.npy"], out, "b")
    assert FeatureStore(out).keys() == ["1"] and "has no boxes" in caplog.text


def test_umv_takes_any_boxes_and_stays_umv(load, out):
    load("a.tsv", [row("1")], view="a", mode="umv")
    load("b.tsv", [row("1", "b", count=7, width=2)], view="b")
    assert FeatureStore(out).keys() == ["1"]
    with pytest.raises(InputError, match="mode umv, not amv"):
        load("c.tsv", [row("1")], view="c", mode="amv")


def test_ids_meet_the_keys_of_other_views(load, out):
    key = "val/COCO_val2014_000000000042.jpg"
    make_store(out, [key], mode="umv")
    load("b.tsv", [row("42"), row("43")], view="b")
    assert FeatureStore(out).keys(["b"]) == ["43", key]
    assert stored(FeatureStore(out), key, "42", under="b")


@pytest.mark.parametrize(("view", "reason"), [("a", "extracted"), ("", "name"), ("b,c", "commas")])
def test_views_that_cannot_be_filled(load, out, view, reason):
    make_store(out, ["x"])
    with pytest.raises(InputError, match=reason):
        load("a.tsv", [row("1", width=8)], view=view)


@pytest.mark.parametrize("rows", [[20], [5000, 5000]])
def test_matrices_with_a_row_for_each_image_are_refused(tmp_path, out, rows):
    (folder := tmp_path / "img_emb").mkdir()
    for number, count in enumerate(rows):
        np.save(folder / f"img_emb_{number}.npy", np.ones((count, 4), "f2"))
    with pytest.raises(InputError, match=r"A file is one image\. If each row is an image"):
        import_features([folder], out)
    assert not out.exists()
