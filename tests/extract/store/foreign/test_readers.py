import gzip
import sys

import numpy as np
import pytest

from extract.store.foreign.importing import import_features
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from tests.extract.store.foreign.files import b64, boxes, features, row, stored, write_tsv

HEADER = "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n"


@pytest.fixture
def load(tmp_path):
    def run(source):
        result = import_features([source], tmp_path / "store")
        return FeatureStore(tmp_path / "store"), {s.image: s.reason for s in result.skipped}

    return run


def lines(change=lambda fields: fields):
    return "".join("\t".join(change(row(name))) + "\n" for name in ("007", "café"))


SPELLINGS = {
    "plain": lines().encode(),
    "crlf": lines().replace("\n", "\r\n").encode(),
    "cr": lines().replace("\n", "\r").encode(),
    "utf-16": lines().encode("utf-16"),
    "bom": lines().encode("utf-8-sig"),
    "no last newline": lines().rstrip().encode(),
    "blank rows": lines().replace("\n", "\t\n\n\t\t\n").encode(),
    "header": (HEADER + lines()).encode(),
    "header in another order": (
        "\t".join(HEADER.split()[::-1]) + "\n" + lines(lambda fields: fields[::-1])
    ).encode(),
    "quoted": lines(lambda fields: [f'"{field}"' for field in fields]).encode(),
    "bytes literals": lines(lambda f: f[:4] + [str(text.encode()) for text in f[4:]]).encode(),
    "decimals": lines(lambda f: [f[0], "640.0", "4.8E+02", *f[3:]]).encode(),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_bottom_up_tsv(tmp_path, load, content):
    (tmp_path / "a.tsv.0").write_bytes(content)
    store, skipped = load(tmp_path / "a.tsv.0")
    assert (store.keys(), skipped) == (["007", "café"], {})
    assert stored(store, "007") and stored(store, "café")
    assert store.read("007").image_size == (480, 640)
    np.testing.assert_array_equal(store.read("007").regions.boxes, boxes("007"))


def test_lxmert_tsv_has_the_height_first_and_labels(tmp_path, load):
    extras = [np.array([1, 2, 3]), np.float32([0.5] * 3), np.array([4, 5, 6]), np.float32([1] * 3)]
    fields = ["x", "480", "640", *map(b64, extras), *row("x")[3:]]
    store, _ = load(write_tsv(tmp_path / "a.tsv", [fields]))
    found = store.read("x")
    assert found.image_size == (480, 640) and stored(store, "x")
    for name, expected in zip(
        ("labels", "scores", "attributes", "attribute_scores"), extras, strict=True
    ):
        np.testing.assert_array_equal(getattr(found.regions, name), expected)


@pytest.mark.parametrize(
    ("column", "text", "reason"),
    [
        (0, "", "id is empty"),
        (0, "1", "occurs twice"),
        (1, "-640", "image_w is '-640'"),
        (2, "9999999999", "no image is"),
        (3, "0", "no regions"),
        (3, "4", "boxes has 12 numbers, for 4 regions"),
        (4, '"' + b64(boxes("x")), "boxes cannot be decoded"),
        (5, b64(features("x"))[:-1], "features cannot be decoded"),
        (5, "é" + b64(features("x")), "features cannot be decoded"),
        (5, b64(features("x", width=4)), "4 wide"),
        (5, b64(features("x") * 1e6), "overflows float16"),
        (5, b64(features("x") * np.nan), "NaN"),
        (5, "a\tb", "7 tab-separated"),
    ],
)
def test_a_bad_row_is_skipped_with_its_line(tmp_path, load, column, text, reason):
    bad = row("x")
    bad[column] = text
    store, skipped = load(write_tsv(tmp_path / "a.tsv", [row("1"), bad, row("3")]))
    assert store.keys() == ["1", "3"] and stored(store, "1")
    assert reason in skipped[bad[0]] and "line 2 of" in skipped[bad[0]]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.tsv", b"", "no rows"),
        ("a.tsv", lines().replace("\t", ",").encode(), "1 tab-separated column"),
        ("a.tsv", lines().encode("utf-16")[:41], "cut or damaged"),
        ("a.tsv.gz", gzip.compress(lines().encode()), "Unpack it"),
        ("a.jpg", b"\xff\xd8\xff\xe0\0\x10JFIF", "holds no features"),
        ("a.hdf5", b"<html>", "not an HDF5 file|needs h5py"),
    ],
    ids=range(6),
)
def test_an_unusable_file_leaves_no_store(tmp_path, load, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=reason):
        load(tmp_path / name)
    assert not (tmp_path / "store").exists()


def test_numpy_layouts(tmp_path, load):
    folder = tmp_path / "in"
    (folder / "val").mkdir(parents=True)
    (folder / "val/loop").symlink_to(folder)
    size = {"image_h": 480, "image_w": [640]}
    np.savez(folder / "val/a.v1.npz", x=features("val/a.v1"), bbox=boxes("x"), num_bbox=3, **size)
    np.savez(folder / "mcan_1.jpg.npz", x=features("mcan_1.jpg").T, bbox=boxes("x"))
    np.savez(folder / "counted.npz", x=features("counted").T, num_bbox=3)
    np.savez_compressed(folder / "feat.npz", feat=features("feat"))
    np.savez(folder / "grid.npz", feat=features("grid").reshape(3, 1, 5))
    np.save(folder / "maps.npy", features("maps").T.reshape(1, 5, 3, 1))
    np.save(folder / "plain.npy", features("plain").astype(">f8"))
    for ignored in ("._plain.npy", "notes.txt"):
        (folder / ignored).write_bytes(b"\0")
    store, skipped = load(folder)
    keys = ["counted", "feat", "grid", "maps", "mcan_1.jpg", "plain", "val/a.v1"]
    assert (store.keys(), skipped) == (keys, {})
    assert all(stored(store, key) for key in keys)
    assert store.read("val/a.v1").image_size == (480, 640)
    assert store.read("grid").regions.grid == store.read("maps").regions.grid == (3, 1)
    np.testing.assert_array_equal(store.read("mcan_1.jpg").regions.boxes, boxes("x"))


def test_boxes_come_from_the_folder_beside(tmp_path, load):
    for name in ("cocobu_att", "cocobu_box"):
        (tmp_path / name).mkdir()
    np.savez(tmp_path / "cocobu_att/9.npz", feat=features("9"))
    np.save(tmp_path / "cocobu_box/9.npy", boxes("9"))
    store, _ = load(tmp_path / "cocobu_att")
    np.testing.assert_array_equal(store.read("9").regions.boxes, boxes("9"))


class Tripwire:
    """Creates its file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_bad_numpy_files_are_skipped_and_nothing_is_unpickled(tmp_path, load):
    folder = tmp_path / "in"
    folder.mkdir()
    pickled = np.array([Tripwire(tmp_path / "unpickled")])
    np.savez(folder / "good.npz", x=features("good"), info=pickled)
    np.savez(folder / "pickled.npz", x=pickled)
    np.savez(folder / "unnamed.npz", y=features("x"))
    np.savez(folder / "miscounted.npz", x=features("x"), bbox=boxes("x", 4))
    np.savez(folder / "ambiguous.npz", x=np.ones((2048, 5)))
    np.save(folder / "text.npy", np.array([["a"]]))
    np.save(folder / "scalar.npy", 1.0)
    (folder / "cut.npz").write_bytes((folder / "good.npz").read_bytes()[:200])
    (folder / "empty.npy").touch()
    (folder / "link.npy").symlink_to("absent")
    store, skipped = load(folder)
    assert store.keys() == ["good"] and not (tmp_path / "unpickled").exists()
    expected = {
        "pickled": "pickled objects",
        "unnamed": "no array named",
        "miscounted": "for 4 regions",
        "ambiguous": "add num_bbox",
        "text": "not an array of numbers",
        "scalar": "must be [regions, width]",
        **dict.fromkeys(["cut", "empty", "link"], "cannot be read"),
    }
    assert skipped.keys() == expected.keys()
    assert all(reason in skipped[name] for name, reason in expected.items())


def test_meshed_memory_hdf5(tmp_path, load):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "detections", "w") as file:
        file["42_features"], file["42_boxes"] = features("42"), boxes("42")
        file["42_cls_prob"] = np.ones((3, 1601))
        file["7_features"] = features("7")
        file["8_features"], file["8_boxes"] = features("8"), boxes("8", 2)
        file.create_group("9_features")
    store, skipped = load(tmp_path / "detections")
    assert (store.keys(), list(skipped)) == (["42", "7"], ["8", "9"])
    assert stored(store, "42") and stored(store, "7")
    np.testing.assert_array_equal(store.read("42").regions.boxes, boxes("42"))


def test_hdf5_without_h5py_says_how_to_get_it(tmp_path, load, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "a.hdf5").touch()
    with pytest.raises(InputError, match="pip install h5py"):
        load(tmp_path / "a.hdf5")
