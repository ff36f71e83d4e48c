from pathlib import Path

import pytest

from caption.data import CaptionFiles, default_captions
from multiview_core.errors import InputError
from tests.captions import read_captions


def read(*paths):
    return {image.name: (image.captions, image.split) for image in read_captions(paths).images}


def test_sidecars(write, tmp_path, caplog):
    for name in ("a.v1.jpg", "a.v2.JPG", "train/x.jpg", "train/x.png", "bare.jpg", "._a.jpg"):
        write(name)
    write("a.v1.txt", "One, two\r\nThree\r\n\r\n")
    write("a.v2.JPG.txt", "Four")
    write("train/x.txt", "Shared")
    write("._a.txt", "\0")
    write("notes.txt", "Taken in May, mostly")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert read(tmp_path) == {
        "a.v1.jpg": (("One, two", "Three"), None),
        "a.v2.JPG": (("Four",), None),
        "train/x.jpg": (("Shared",), None),
        "train/x.png": (("Shared",), None),
    }
    assert "share a sidecar" in caplog.text and "('train/x.jpg', 'train/x.png')" in caplog.text


def test_sidecars_apart_from_their_images(write, tmp_path):
    write("a.txt", "Player#1 runs")
    write("b.txt", "A cat, asleep")
    matched = read_captions([tmp_path]).match(["a.jpg", "b.png"])
    assert [image.captions for image in matched.values()] == [
        ("Player#1 runs",),
        ("A cat, asleep",),
    ]


@pytest.mark.parametrize("form", ["sidecars", "metadata.csv", "metadata.jsonl"])
def test_folders_named_after_splits(write, tmp_path, form):
    for folder in ("train", "validation"):
        write(f"{folder}/1.jpg")
        if form == "sidecars":
            write(f"{folder}/1.txt", folder)
        elif form == "metadata.csv":
            write(f"{folder}/{form}", f"file_name,text\n1.jpg,{folder}\n")
        else:
            write(f"{folder}/{form}", {"file_name": "1.jpg", "text": folder})
    expected = {"train/1.jpg": (("train",), "train"), "validation/1.jpg": (("validation",), "val")}
    assert read(tmp_path) == expected
    assert read(tmp_path / "train", tmp_path / "validation") == expected
    assert read(tmp_path / "train") == {"1.jpg": (("train",), None)}


def test_folders_of_one_name_stay_apart(write, tmp_path):
    for trip in ("rome", "oslo"):
        write(f"{trip}/images/1.jpg")
        write(f"{trip}/images/1.txt", trip)
    found = read(tmp_path / "rome/images", tmp_path / "oslo/images")
    assert found == {f"{trip}/images/1.jpg": ((trip,), None) for trip in ("rome", "oslo")}


def test_a_dataset_folder_with_its_clutter(write, tmp_path):
    write("Flickr8k.token.txt", "a.jpg#0\tDogs run\nb.jpg#0\tCats sit\n")
    write("Flickr8k.lemma.token.txt", "a.jpg#0\tDog run\n")
    write("ExpertAnnotations.txt", "a.jpg\tb.jpg#0\t1\t1\t2\n")
    write("Flickr_8k.testImages.txt", "b.jpg\n")
    write("readme.txt", "If you use this data, cite the paper.\n")
    write("boxes.json", {"annotations": [{"image_id": 1, "bbox": [0, 0, 1, 1]}]})
    write("images/a.jpg")
    write("images/a.txt", "Dogs run\n")
    assert read(tmp_path) == {"a.jpg": (("Dogs run",), None), "b.jpg": (("Cats sit",), "test")}


@pytest.mark.parametrize("name", ["captions.csv", "metadata.csv"])
def test_forms_with_different_captions_are_refused_until_one_is_chosen(write, tmp_path, name):
    table = write(name, "image,caption\na.jpg,Dog\nb.jpg,Cat\n")
    write("c.jpg")
    write("c.txt", "Bird")
    with pytest.raises(InputError, match=rf"{name} and sidecars.*--captions.*column \.txt"):
        read(tmp_path)
    assert list(read(table)) == ["a.jpg", "b.jpg"]
    [image] = CaptionFiles.of(tmp_path, caption_column=".txt").read().images
    assert image.captions == ("Bird",)


def test_tags_never_stand_in_for_captions(write, tmp_path):
    for name in ("a.jpg", "b.jpg", "a.txt", "b.txt"):
        write(name, "dog, outdoors")
    write("a.caption", "A dog")
    with pytest.raises(InputError, match=r"only a \.txt for 'b\.jpg'"):
        read(tmp_path)
    [image] = CaptionFiles.of(tmp_path, caption_column=".caption").read().images
    assert image.captions == ("A dog",)


def test_a_folders_lists_yield_to_captions_that_give_every_split(write, tmp_path, caplog):
    table = write("captions.csv", "image,caption,split\na.jpg,Dog,train\nb.jpg,Cat,test\n")
    listed = write("val2017.txt", "images/b.jpg\n")
    assert read(tmp_path) == {"a.jpg": (("Dog",), "train"), "b.jpg": (("Cat",), "test")}
    assert "passed over: 1 ('val2017.txt')" in caplog.text
    with pytest.raises(InputError, match="two splits"):
        read(table, listed)


def test_caption_files_in_folders_named_after_splits(write):
    files = [
        write(f"{split}/c.csv", f"image,caption\n{split}.jpg,Dog") for split in ("train", "val")
    ]
    found = read(*(file.parent for file in files))
    assert found == {"train.jpg": (("Dog",), "train"), "val.jpg": (("Dog",), "val")}


def test_a_broken_file_in_a_folder_is_not_passed_over(write, tmp_path):
    write("train.csv", "image,caption\na.jpg,Dog\n")
    write("val.json", '{"annotations": [')
    with pytest.raises(InputError, match=r"val\.json is not valid JSON"):
        read(tmp_path)


def test_a_folder_without_captions(write, tmp_path):
    write("a.jpg")
    write("table.csv", "foto,titel\na.jpg,Hund\n")
    with pytest.raises(InputError, match=r"holds no captions.*--image-column"):
        read(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        read(tmp_path / "absent")


def test_default_captions(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("captions.jsonl.skipped.jsonl")
    with pytest.raises(InputError, match=r"found none.*--captions"):
        default_captions()
    write("captions.csv")
    write("captions.jsonl", {"image": "a.jpg", "caption": "a dog", "score": -1.5})
    assert default_captions() == Path("captions.csv")
    write("captions/a.txt")
    with pytest.raises(InputError, match=r"'captions', 'captions\.csv'.*--captions"):
        default_captions()


def test_a_link_to_a_folder_above_is_not_followed(write, tmp_path):
    for name in ("set/a.psd", "set/a.txt", "other/b.jpg", "other/b.txt"):
        write(name, "A dog")
    (tmp_path / "set/up").symlink_to("..")
    assert [image.name for image in read_captions([tmp_path / "set"]).images] == ["a.psd"]


def test_a_caption_above_the_limit_is_left_out_and_counted(write, caplog):
    path = write("a.json", {"a.jpg": ["a" * 20_000, "b" * 20_001]})
    assert read_captions([path]).images[0].captions == ("a" * 20_000,)
    assert "limit of 20,000 characters, left out: 1 ('a.jpg')" in caplog.text
