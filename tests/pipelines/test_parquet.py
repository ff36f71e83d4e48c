"""Parquet files, as captions and as data sets with embedded images."""

import sys
from pathlib import Path

import pytest

from caption.data import CaptionFiles
from extract.images.decode import read_file
from extract.images.listing import list_images
from extract.store.store import FeatureStore
from multiview_core.files.parquet import _group
from pipelines.commands.demo import draw_scenes
from tests.captions import read_captions
from tests.support import lines, run

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


def write(name, rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), name, row_group_size=2)


def test_a_table_of_names_and_lists_of_captions():
    write("c.parquet", [{"file_name": "a.jpg", "captions": ["A dog.", "A pet."], "split": "val"}])
    (image,) = read_captions([Path("c.parquet")]).images
    assert (image.name, image.captions, image.split) == ("a.jpg", ("A dog.", "A pet."), "val")


def test_embedded_images_give_the_features_and_captions_of_their_files():
    texts = draw_scenes(Path("images"), 5)
    rows = [
        {"image": {"bytes": Path("images", name).read_bytes(), "path": name}, "text": text}
        for name, text in texts.items()
    ]
    rows[3]["image"]["path"] = None
    write("data/train-0.parquet", rows)
    write("data/test-0.parquet", [*rows[:1], {"image": None, "text": "Lost."}])
    run("extract-features", "images", "--backbones", "pixels", "--out", "plain")
    run("extract-features", "data", "--backbones", "pixels", status=3)
    assert "holds no image" in lines(Path("features/skipped.jsonl"))[0]["reason"]
    assert "6 were done" in run("extract-features", "data", status=3).stderr

    store, plain = FeatureStore("features"), FeatureStore("plain")
    matched = read_captions([Path("data")]).match(store.keys())
    assert len(matched) == 6 and "train-0.parquet/000003" in matched
    for key, image in matched.items():
        name = next(name for name, text in texts.items() if (text,) == image.captions)
        assert (store.read(key).regions.features == plain.read(name).regions.features).all()
        assert key.startswith(image.split)


@pytest.mark.parametrize("path", ["{photo}.jpg", "row-{row}.jpg", ""])
def test_rows_with_the_same_bytes_are_one_photo_across_files_too(path):
    rows = [
        {
            "image": {"bytes": bytes([photo]), "path": path.format(photo=photo, row=row)},
            "text": f"{photo} {row}",
        }
        for row, photo in enumerate([0, 1, 0, 2, 1, 0, 2, 3])
    ]
    write("data/a.parquet", rows[:6])
    write("data/b.parquet", rows[6:])
    photos = {image.key: read_file(image.path)[0][0] for image in list_images([Path("data")])}
    assert list(photos.values()) == [0, 1, 2, 2, 3]
    matched = read_captions("data").match(photos)
    assert [image.captions for image in matched.values()] == [
        ("0 0", "0 2", "0 5"),
        ("1 1", "1 4"),
        ("2 3", "2 6"),
        ("3 7",),
    ]
    assert [photos[key] for key in matched] == [0, 1, 2, 3]


def test_a_split_reads_each_row_group_once():
    names = [f"{row * 7 % 20:02d}.jpg" for row in range(20)]
    images = [{"bytes": name.encode(), "path": name} for name in names]
    write("a.parquet", [{"image": image, "text": "A dog.", "split": "test"} for image in images])
    photos = {image.key: image.path for image in list_images([Path("a.parquet")])}
    keys, _ = CaptionFiles.of("a.parquet", split="test").select(list(photos))
    _group.cache_clear()
    assert [read_file(photos[key])[0].decode() for key in keys] == names
    assert _group.cache_info().misses == 10


def test_a_damaged_file_and_a_missing_pyarrow_are_named(monkeypatch):
    Path("c.parquet").write_bytes(b"PAR1")
    assert "damaged" in run("extract-features", "c.parquet", status=2).stderr
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "pip install pyarrow" in run("extract-features", ".", status=2).stderr


def test_the_column_named_image_is_read_before_other_images():
    photo, mask = ({"bytes": b"x", "path": name} for name in ("photo.png", "mask.png"))
    write("two.parquet", [{"mask": mask, "image": photo, "text": "A dog."}])
    assert [image.key for image in list_images([Path("two.parquet")])] == ["two.parquet/photo.png"]
    assert read_captions([Path("two.parquet")]).images[0].name == "two.parquet/photo.png"
