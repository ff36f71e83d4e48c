import os

import pytest
from PIL import Image

from extract.images.listing import list_images
from multiview_core.errors import InputError


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(folder / name, "PNG")


def keys(*sources):
    return [image.key for image in list_images(sources)]


def test_photos_are_kept_apart_and_clutter_is_ignored(tmp_path):
    photos = ["a/1.jpg", "b/1.jpg", "a.v1.jpg", "a.v2.JPG", "été à la mer.jpeg", ".dot.png"]
    photos += ["no-extension", "x.heic", "d" * 200 + "/" + "e" * 200 + "/" + "f" * 200 + ".png"]
    photos += [os.fsdecode(b"caf\xe9.jpg")]
    make(tmp_path, *photos, "._a.jpg", "__MACOSX/a.jpg", ".thumbnails/a.jpg")
    for name in (".DS_Store", "Thumbs.db", "notes.txt", "README"):
        (tmp_path / name).write_text("clutter")
    (tmp_path / "a/up").symlink_to("..")
    (tmp_path / "above").symlink_to(tmp_path.parent)
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    (tmp_path / "broken.jpg").symlink_to("gone.jpg")
    assert sorted(keys(tmp_path)) == sorted([*photos, "broken.jpg"])


def test_a_linked_folder_is_followed(tmp_path):
    make(tmp_path, "elsewhere/x.jpg", "images/y.jpg")
    (tmp_path / "images/link").symlink_to("../elsewhere")
    assert keys(tmp_path / "images") == ["link/x.jpg", "y.jpg"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_keyed_by_name_and_listed_ones_by_line(tmp_path, encoding):
    make(tmp_path, "a/x.jpg", "a/é.jpg")
    text = f'# photos\na/é.jpg \n\n"{tmp_path}/a/x.jpg"\nmissing.jpg\n'
    (tmp_path / "list.txt").write_text(text, encoding, newline="\r\n")
    found = keys(tmp_path / "a/x.jpg", tmp_path / "list.txt")
    assert found == ["x.jpg", "a/é.jpg", f"{tmp_path}/a/x.jpg", "missing.jpg"]


@pytest.mark.parametrize("beside", ["plain.jpg", "été.jpg"])
def test_a_list_may_hold_names_that_are_not_utf8(tmp_path, beside):
    raw = os.fsdecode(b"caf\xe9.jpg")
    make(tmp_path, raw, beside)
    (tmp_path / "list").write_bytes(b"caf\xe9.jpg\n" + beside.encode())
    images = list_images([tmp_path / "list"])
    assert [image.key for image in images] == [raw, beside]
    assert all(image.size() for image in images)
    (tmp_path / "list").write_bytes(b"caf\xe9.jpg\nna\xefve.jpg\n")
    with pytest.raises(InputError, match="line 2 is not text in UTF-8"):
        keys(tmp_path / "list")


@pytest.mark.parametrize(
    ("exclude", "kept"),
    [
        ("*-masklabel*", ["a/dog.png", "cat.png", "masks/cat.png"]),
        (["masks", "*label?.png"], ["a/dog.png", "cat-masklabel.png", "cat.png"]),
        (["cat*", "./a/*l1.png"], ["a/dog.png"]),
    ],
)
def test_globs_leave_out_names_and_folders(tmp_path, exclude, kept):
    make(
        tmp_path,
        "cat.png",
        "cat-masklabel.png",
        "a/dog.png",
        "a/dog-masklabel1.png",
        "masks/cat.png",
    )
    assert [image.key for image in list_images([tmp_path], exclude)] == kept


def test_a_glob_that_matches_nothing_or_everything_is_reported(tmp_path, caplog):
    make(tmp_path, "cat.png")
    assert len(list_images([tmp_path], "at.png")) == 1 and "matches no image" in caplog.text
    with pytest.raises(InputError, match="leaves out every image"):
        list_images([tmp_path], "*.png")


def test_colliding_keys_are_an_error_but_the_same_file_twice_is_not(tmp_path):
    make(tmp_path, "a/x.jpg", "b/x.jpg")
    assert keys(tmp_path / "a", tmp_path / "a/x.jpg") == ["x.jpg"]
    with pytest.raises(InputError, match=r"both have the key 'x\.jpg'"):
        keys(tmp_path / "a", tmp_path / "b")


def test_no_images_is_an_error(tmp_path):
    (tmp_path / "notes.txt").write_text("some words")
    for source, message in ((".", "notes.txt"), ("notes.txt", "some words"), ("x", "not exist")):
        with pytest.raises(InputError, match=message):
            keys(tmp_path / source)
