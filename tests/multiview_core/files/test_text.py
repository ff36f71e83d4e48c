import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiview_core.errors import InputError
from multiview_core.files.text import decode_text, parse_json, read_text


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        return read_text(tmp_path / "file")

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings_and_line_endings(read, encoding, newline):
    text = "a café\nit’s 5 €\n"
    assert read(text.replace("\n", newline).encode(encoding)) == text


def test_joined_files_lose_their_marks(read):
    assert read("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig") + b"\x1a") == "a\nb\n"


@pytest.mark.parametrize(
    "text", ["", "é", "№5", "🐶", "犬", "कुत्ता", "\u200fכלב", "(╯°□°)╯", "# coding: cp1252 é"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_short_unicode(read, text, encoding, caplog):
    for whole in (text, f"image,caption\na.jpg,{text}\n"):
        assert read(whole.encode(encoding)) == whole
    assert not caplog.text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_any_utf8_comes_back(text):
    assert decode_text(text.encode(), "file") == text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"), [("« un café »", "cp1252"), ("собака", "cp1251"), ("一只狗在跑", "gbk")]
)
def test_another_encoding_is_refused_with_its_line_until_it_is_named(text, encoding, newline):
    content = f"image,caption{newline}{text}".encode(encoding)
    with pytest.raises(InputError, match=r"file, line 2 is not valid UTF-8.*--encoding"):
        decode_text(content, "file")
    assert decode_text(content, "file", encoding) == f"image,caption\n{text}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_one_damaged_byte_is_located(read, encoding):
    with pytest.raises(InputError, match="line 3"):
        read("café\nthé\n".encode(encoding) + b"\xff\n")


@pytest.mark.parametrize(
    "content",
    [b"PK\x03\x04\x14\0\0\0\x08\0sheet", gzip.compress(b"image,caption", mtime=0), b"some\0text"],
    ids=["zip", "gzip", "nul"],
)
def test_what_is_not_text_is_refused(read, content):
    with pytest.raises(InputError, match=r"Unpack an archive.*as CSV"):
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


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "file").open("wb") as file:
        file.truncate((4 << 30) + 1)
    with pytest.raises(InputError, match="limit of 4,096 MiB"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('{"a": 1,\n}', r"near '{\"a\": 1,\\n}'.*stray comma"),
        ("```json\n[]\n```", "near '```json"),
        ("{'a': 1}", "double quotes.*near \"{'a': 1}\""),
        ("[1, 2", r"near '\[1, 2'.*a cut"),
    ],
)
def test_bad_json_names_its_cause(text, hint):
    with pytest.raises(InputError, match=hint):
        parse_json(text, "file")
