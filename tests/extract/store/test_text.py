import pytest

from extract.store.errors import InputError
from extract.store.text import parse_json, read_text


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        return read_text(tmp_path / "file")

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_line_endings(read, encoding, newline):
    text = "a café\nit’s 5 €\n"
    assert read(text.replace("\n", newline).encode(encoding)) == text


def test_joined_files_lose_their_marks(read):
    assert read("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig") + b"\x1a") == "a\nb\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04sheet", "save it as CSV"),
        (b"some text\0 and more of it", "byte 9 is NUL"),
        ("café ".encode() + b"\xff", "near byte 6"),
    ],
)
def test_what_is_not_text_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("text", "message"),
    [("[1,\n?]", "at line 2, column 1"), ('["a', "starting at column 2"), ("1" * 5000, "too long")],
    ids=["lines", "one line", "long number"],
)
def test_bad_json_is_located(text, message):
    with pytest.raises(InputError, match=message):
        parse_json(text, "file")
