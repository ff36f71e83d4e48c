import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption.data import CaptionFiles
from extract.images.listing import list_images
from multiview_core.errors import InputError
from tests.captions import read_captions
from tests.shards import numbered, picture, sample, write_shard, write_tar


def captions(*paths, **columns):
    return {image.name: image.captions for image in CaptionFiles.of(paths, **columns).read().images}


def test_captions_meet_their_images_however_each_is_given(tmp_path):
    folder, listing = tmp_path / "set", tmp_path / "shards.txt"
    tars = [write_shard(folder, n, [sample("000000007", picture(n), f"in {n}")]) for n in range(2)]
    listing.write_text("# shards\nset/00000.tar\nset/00001.tar\n")
    for images in ([folder], tars, [listing], [tmp_path]):
        keys = [image.key for image in list_images(images)]
        for given_as in ([folder], tars, [listing]):
            matched = read_captions(given_as).match(keys)
            assert [matched[key].captions for key in keys] == [("in 0",), ("in 1",)]
    with pytest.raises(InputError, match="No caption matches"):
        read_captions(tars[:1]).match(image.key for image in list_images(tars[1:]))


def test_a_table_keyed_as_img2dataset_keys_meets_the_members(tmp_path, write):
    keys = [image.key for image in list_images([write_shard(tmp_path, 0, numbered(2))])]
    matched = read_captions([write("own.csv", "key,caption\n000000001,Mine\n")]).match(keys)
    assert list(matched) == ["00000.tar/000000001.jpg"]


@given(st.text("aé犬 ,\"'\n\r\t{}", max_size=12).map("x{}".format))
def test_img2datasets_caption_stays_one_caption(tmp_path_factory, text):
    tar = write_shard(tmp_path_factory.getbasetemp(), 0, [sample("1", b"", text)])
    assert captions(tar) == {"00000.tar/1.jpg": (" ".join(text.split()),)}


def test_other_writers_lines_and_fields(tmp_path):
    members = [("a.jpg", b""), ("a.txt", b"One\r\nTwo\r\n"), ("b.png", b""), ("c.jpg", b"")]
    members += [("b.json", b'{"captions": ["Three", "Four"], "title": "Five", "split": "dev"}')]
    tar = write_tar(tmp_path / "t.tar", members)
    assert captions(tar) == {"t.tar/a.jpg": ("One", "Two"), "t.tar/b.png": ("Three", "Four")}
    assert [image.split for image in read_captions([tar]).images] == [None, "val"]
    assert captions(tar, caption_column="title") == {"t.tar/b.png": ("Five",)}
    with pytest.raises(InputError, match="no field 'name'"):
        captions(tar, caption_column="name")


@pytest.mark.parametrize("names", [("train/0.tar", "val/0.tar"), ("train-0.tar", "val-0.tar")])
def test_names_of_folders_or_tars_give_the_split(tmp_path, names):
    tars = [write_tar(tmp_path / name, sample("1", b"", name)) for name in names]
    for given_as in (tars, [tmp_path]):
        splits = {image.name: image.split for image in read_captions(given_as).images}
        assert splits == {f"{names[0]}/1.jpg": "train", f"{names[1]}/1.jpg": "val"}


def test_damage_costs_only_its_samples_and_is_reported(tmp_path, caplog):
    members = [("a.jpg", b""), ("a.json", b"{"), ("a.txt", b"Of an unknown split")]
    members += [("k.jpg", b""), ("k.json", b'{"text": {"en": 1}}'), ("k.txt", b"Kept")]
    members += [("b.jpg", b""), ("b.txt", b"some text\0 and more of it")]
    tar = write_tar(tmp_path / "0.tar", members + sample("c", b"", "Cut in the middle"))
    tar.write_bytes(tar.read_bytes().rpartition(b"the middle")[0])
    packed = write_tar(tmp_path / "1.tar.gz", sample("d", b"", "Packed"), "w:gz")
    assert captions(tmp_path) == {"0.tar/k.jpg": ("Kept",)}
    for words in ("not valid JSON", "left out: 4", "cut short", "1.tar.gz holds no captions: the"):
        assert words in caplog.text
    with pytest.raises(InputError, match="decompress it"):
        captions(packed)
