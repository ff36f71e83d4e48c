"""Word vectors in GloVe's text format, read as a stream so that only the wanted ones are kept."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

_HEADER = re.compile(r"\s*\d+ +\d+")  # word2vec and fastText start with the rows and the width
_MEMBER = re.compile(r"[^.].*\.(txt|vec)")
_FORMAT = "Each line must be a word and its numbers, separated by spaces."


def read_glove(path: Path, words: Collection[str]) -> tuple[dict[str, np.ndarray], int]:
    """Return the float32 vectors of those `words` that the file has, and the vectors' width.

    The file is text, gzipped text, or a zip archive, of which the 300-d member is read.
    """
    try:
        with path.open("rb") as file, _unpacked(path, file) as stream:
            encoding = json.detect_encoding(stream.peek(4))
            return _read(path, io.TextIOWrapper(stream, encoding, "surrogateescape"), set(words))
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, UnicodeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error
    except (OSError, RuntimeError) as error:  # zipfile raises the latter for a password
        raise InputError(f"Cannot read {path}: {error}") from error


def _unpacked(path: Path, file: io.BufferedReader) -> Any:
    if file.peek(2).startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if not file.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return file
    archive = zipfile.ZipFile(file)
    texts = [name for name in archive.namelist() if _MEMBER.fullmatch(Path(name).name)]
    chosen = [name for name in texts if "300d" in Path(name).name] or texts
    if len(chosen) != 1:
        raise InputError(
            f"{path} should hold one file of 300-d vectors, but holds "
            f"{show_keys(archive.namelist())}. Unpack it and give one file to --glove."
        )
    return archive.open(chosen[0])


def _read(path: Path, lines: Iterable[str], wanted: set[str]) -> tuple[dict[str, np.ndarray], int]:
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in enumerate(lines, 1):
        line = line.rstrip().replace("\t", " ")
        if not line or (not width and _HEADER.fullmatch(line)):
            continue
        if width and line.count(" ") == width and line.partition(" ")[0] not in wanted:
            continue  # most lines are passed over here, unparsed
        word, vector = _parse(line)
        width = width or len(vector)
        where = f"{path}, line {number}"
        if not width:
            break
        if len(vector) != width:
            raise InputError(f"{where} ends in {len(vector)} numbers, but vectors have {width}.")
        if word in wanted and not np.isfinite(vectors.setdefault(word, vector)).all():
            raise InputError(f"{where} has a value that is not finite.")
    if not width:
        raise InputError(f"{path} holds no word vectors. {_FORMAT}")
    return vectors, width


def _parse(line: str) -> tuple[str, np.ndarray]:
    """Split a line into its word, which may hold spaces, and the numbers at its end."""
    fields, numbers = [field for field in line.split(" ") if field], []
    with suppress(ValueError):
        while len(fields) > 1:
            numbers.append(float(fields[-1]))
            fields.pop()
    with np.errstate(over="ignore"):
        return " ".join(fields), np.array(numbers[::-1], np.float32)
