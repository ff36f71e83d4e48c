import pytest

from multiview_core.errors import InputError
from multiview_core.files.text import parse_json, read_text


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


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_the_limit_on_nesting(opening, closing):
    assert parse_json(opening * 100 + '"[[["' + closing * 100, "file")
    for depth in (101, 100_000):
        with pytest.raises(InputError, match="limit is 100 levels"):
            parse_json(opening * depth + "1" + closing * depth, "file")


@pytest.mark.parametrize(("head", "message"), [(b"a" * 4096, "limit of 4 GiB"), (b"", "NUL")])
def test_a_huge_file_is_refused_unread(tmp_path, head, message):
    with (tmp_path / "file").open("wb") as file:
        file.write(head)
        file.truncate((4 << 30) + 1)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "file")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('{"a": 1,\n}', "comma"),
        ("```json\n[]\n```", "Markdown fences"),
        ("{'a': 1}", "It has \"'a': 1}\" there"),
        ("[1, 2", "ends too early"),
        ("\n", "is empty"),
    ],
)
def test_bad_json_names_its_cause(text, hint):
    with pytest.raises(InputError, match=hint):
        parse_json(text, "file")
