import pickle
import tracemalloc
from pathlib import Path

import pytest

from extract.images.decode import UnreadableImage, decode_file
from extract.images.listing import list_images
from multiview_core.errors import InputError
from tests.shards import numbered, picture, sample, write_shard, write_tar


def outcomes(*sources):
    """Each key's width, or the reason why it has none."""
    found = {}
    for image in list_images(sources):
        try:
            found[image.key] = decode_file(image.path, []).width
        except UnreadableImage as error:
            found[image.key] = str(error)
    return found


def test_a_tar_is_keyed_like_a_folder(tmp_path):
    first = write_shard(tmp_path / "set", 0, [sample("7", picture(0), "a")])
    others = [sample("7", picture(1), "b"), sample("8", picture(2, "PNG"), "c", "png")]
    write_shard(tmp_path / "set", 1, [*others, sample("9", picture(3, "WEBP"), "d", "webp")])
    expected = {"00000.tar/7.jpg": 8, "00001.tar/7.jpg": 9}
    expected |= {"00001.tar/8.png": 10, "00001.tar/9.webp": 11}
    assert outcomes(tmp_path / "set") == outcomes(tmp_path / "set", first) == expected
    assert outcomes(first) == {"00000.tar/7.jpg": 8}
    (tmp_path / "list.txt").write_text("set/00000.tar\nset/gone.tar\n")
    assert outcomes(tmp_path / "list.txt") == {
        "set/00000.tar/7.jpg": 8,
        "set/gone.tar": "it cannot be read: No such file or directory",
    }
    with pytest.raises(InputError, match=r"both have the key '00000\.tar/7\.jpg'"):
        outcomes(first, write_shard(tmp_path / "other", 0, others))


def test_members_are_told_by_content_and_clutter_is_ignored(tmp_path):
    members = [("bare", picture(0)), ("._bare.jpg", b"fork"), ("a.cls", b"3"), ("a.dng", b"raw")]
    found = outcomes(write_tar(tmp_path / "archive", members))
    assert found.pop("archive/bare") == 8 and "camera raw" in found.pop("archive/a.dng")
    assert not found


def test_a_cut_tar_lists_the_cut_image_and_itself(tmp_path):
    tar = write_shard(tmp_path, 0, numbered(3))
    content = tar.read_bytes()
    tar.write_bytes(content[: content.index(picture(1)) + 100])
    first, second, rest = outcomes(tar).items()
    assert first == ("00000.tar/000000000.jpg", 8)
    assert second == ("00000.tar/000000001.jpg", "its tar is cut short in the middle of it")
    assert rest[0] == "00000.tar" and "cut short" in rest[1]
    assert [image.size() for image in list_images([tar])] == [len(picture(0)), None, None]


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar.bz2", "a.tar.xz", "a.tar"])
def test_a_compressed_tar_says_what_to_do(tmp_path, name):
    method = name[len("a.tar.") :] or "gz"
    tar = write_tar(tmp_path / name, [("a.jpg", picture(0))], f"w:{method}")
    with pytest.raises(InputError, match="decompress it"):
        outcomes(tar)
    assert "decompress it" in outcomes(tmp_path)[name]


def test_a_tar_rewritten_after_listing_never_gives_another_image(tmp_path):
    image, _ = list_images([write_shard(tmp_path, 0, numbered(2))])
    write_shard(tmp_path, 0, [sample("000000005", picture(0), "the same bytes and place")])
    with pytest.raises(UnreadableImage, match="changed while the job ran"):
        decode_file(image.path, [])


def test_an_image_file_travels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jpg").write_bytes(picture(5))
    write_shard(Path(), 0, numbered(1))
    sent = pickle.dumps([image.absolute() for image in list_images([Path()])])
    monkeypatch.chdir(tmp_path.parent)
    found = [(it.in_archive, decode_file(it.path, []).width) for it in pickle.loads(sent)]
    assert found == [(True, 8), (False, 13)]


def test_a_listed_member_takes_little_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(5):
        write_tar(Path(f"{number}.tar"), [(f"{n:09d}.jpg", b"x") for n in range(200)])
    tracemalloc.start()
    images = list_images([Path()])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(images) == 1000 and held < 500 * len(images)
