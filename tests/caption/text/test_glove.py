import gzip
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from caption.text.glove import read_glove
from multiview_core.errors import InputError

TEXT = "the 0.5 -1 2e0\n. . . 7 8 9\ncafé 1 2 3\n42 4 5 6\nthe 0 0 0\n"
VECTORS = {"the": [0.5, -1, 2], ". . .": [7, 8, 9], "café": [1, 2, 3], "42": [4, 5, 6]}


def read(path):
    vectors, width = read_glove(path, [*VECTORS, ".", "absent"])
    assert all(vector.dtype == np.float32 for vector in vectors.values())
    return {word: vector.tolist() for word, vector in vectors.items()}, width


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        gzip.compress(TEXT.encode(), mtime=0),
        f"5 3\n{TEXT}".replace("\n", " \n").encode(),
        TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TEXT.replace(" ", "\t").encode("utf-16"),
        TEXT.replace(" 8", "  8").encode() + b"bad\xff 1 1 1",
    ],
    ids=["plain", "gzip", "fasttext", "windows", "tabs", "untidy"],
)
def test_forms_of_one_file(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    assert read(tmp_path / "vectors") == (VECTORS, 3)


def test_an_archive_gives_its_300d_member(tmp_path):
    path = tmp_path / "glove.6B.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("glove.6B.50d.txt", "the 1\n")
        archive.writestr("glove.6B.100d.txt", "the 1 2\n")
    with pytest.raises(InputError, match=r"glove\.6B\.50d\.txt.*Unpack"):
        read(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("glove.6B.300d.txt", TEXT)
    assert read(path) == (VECTORS, 3)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut short"):
        read(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2 3\nunwanted 1 2\n", "line 2 ends in 2 numbers.*have 3"),
        (b"a 1 2 3\nunwanted 1 2 3 4\n", "line 2 ends in 4 numbers"),
        (b"a 1 2 3\nthe 1  2\n", "line 2 ends in 2 numbers"),
        (b"a 1 2 3\nthe 1 x 3\n", "line 2 ends in 1 numbers"),
        (b"the 1 nan 3\n", "not finite"),
        (b"the 1 1e60 3\n", "not finite"),
        (b"<!DOCTYPE html>\n", "no word vectors"),
        (b"\x89PNG\r\n\x1a\n\0\0", "no word vectors"),
        (b"400000 300\n", "no word vectors"),
        (b"", "no word vectors"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "cut short"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "vectors")


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read(tmp_path / "vectors")


words = st.text(st.characters(codec="utf-8", exclude_categories=["C", "Z"]), min_size=1)
finite = st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(st.dictionaries(words, arrays(np.float32, 3, elements=finite), min_size=1, max_size=5))
def test_written_vectors_come_back_exactly(tmp_path_factory, table):
    path = tmp_path_factory.getbasetemp() / "vectors.txt"
    lines = [" ".join([word, *map(str, vector)]) for word, vector in table.items()]
    path.write_text("\n".join(lines), encoding="utf-8")
    wanted = list(table)[::2]
    vectors, _ = read_glove(path, wanted)
    assert {word: vector.tolist() for word, vector in vectors.items()} == {
        word: table[word].tolist() for word in wanted
    }


@pytest.mark.parametrize("name", ["glove.6B.50d.captions.txt", "glove.6B.300d.sample.txt.gz"])
def test_real_files_agree_with_numpy(shared, name):
    path = shared / "data/glove" / name
    table = np.loadtxt(path, dtype=str, comments=None, delimiter=" ", max_rows=100)
    vectors, width = read_glove(path, set(table[:, 0]))
    assert width == table.shape[1] - 1
    np.testing.assert_array_equal(list(vectors.values()), table[:, 1:].astype(np.float32))
