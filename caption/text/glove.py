"""Word vectors in GloVe's text format, read as a stream so that only the wanted ones are kept."""

import codecs
import gzip
import io
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from multiview_core.errors import InputError

_FORMAT = "Each line must be a word and its numbers, separated by spaces."


def read_glove(path: Path, words: Collection[str]) -> tuple[dict[str, np.ndarray], int]:
    """The float32 vectors of those `words` that the file has, and the vectors' width.

    The file is text, gzipped text, or a zip archive, of which the 300-d member is read.
    """
    try:
        with _open(path) as lines:
            return _read(path, lines, set(words))
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, UnicodeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error
    except RuntimeError as error:  # zipfile's word for a password or an unknown compression
        raise InputError(f"Cannot unpack {path} ({error}). Give the unpacked file.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def _open(path: Path) -> Iterator[IO[str]]:
    with ExitStack() as stack:
        stream: IO[bytes] | gzip.GzipFile = stack.enter_context(path.open("rb"))
        start = _peek(stream)
        if start.startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
        elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            archive = stack.enter_context(zipfile.ZipFile(stream))
            stream = stack.enter_context(archive.open(_member(path, archive.namelist())))
        wide = _peek(stream).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if wide else "utf-8-sig"
        yield stack.enter_context(io.TextIOWrapper(stream, encoding, "surrogateescape"))


def _peek(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    return stream.peek(4)  # type: ignore[union-attr]


def _member(path: Path, names: list[str]) -> str:
    texts = [
        name
        for name in names
        if name.endswith((".txt", ".vec")) and not name.rpartition("/")[2].startswith(".")
    ]
    chosen = [name for name in texts if "300d" in name.rpartition("/")[2]] or texts
    if len(chosen) != 1:
        raise InputError(
            f"{path} should hold one file of 300-d vectors, but holds "
            f"{', '.join(names[:6]) or 'nothing'}. Unpack it and give one file to --glove."
        )
    return chosen[0]


def _read(path: Path, lines: Iterable[str], wanted: set[str]) -> tuple[dict[str, np.ndarray], int]:
    vectors: dict[str, np.ndarray] = {}
    width = rows = 0
    for number, line in enumerate(lines, 1):
        line = line.rstrip().replace("\t", " ")
        if not line:
            continue
        if not width:
            fields = line.split()
            if len(fields) == 2 and all(field.isdecimal() for field in fields):
                width = int(fields[1])  # word2vec's and fastText's header: rows, then width
                continue
            width = _count_numbers(fields[1:])
            if not width:
                raise InputError(f"{path} holds no word vectors (see line {number}). {_FORMAT}")
        rows += 1
        word, _, values = line.partition(" ")
        if line.count(" ") != width:  # rare, so only these lines and the wanted ones are split
            word, values = _irregular(line, width, f"{path}, line {number}")
        if word in wanted and word not in vectors:
            vectors[word] = _vector(values, width, f"{path}, line {number}")
    if not rows:
        raise InputError(f"{path} holds no word vectors. {_FORMAT}")
    return vectors, width


def _irregular(line: str, width: int, where: str) -> tuple[str, str]:
    """The word and the numbers of a line with spaces in its word, or more than one between."""
    fields = [field for field in line.split(" ") if field]
    count = _count_numbers(fields[1:])
    if count != width:
        raise InputError(f"{where} has {count} numbers, but the file's vectors have {width}.")
    return " ".join(fields[:-width]), " ".join(fields[-width:])


def _count_numbers(fields: list[str]) -> int:
    """How many of the last fields are numbers."""
    for count, field in enumerate(reversed(fields)):
        try:
            float(field)
        except ValueError:
            return count
    return len(fields)


def _vector(values: str, width: int, where: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(values.split(), dtype=np.float32)
    except ValueError as error:
        raise InputError(f"{where} has a value that is no number ({error}). {_FORMAT}") from error
    if len(vector) != width:
        raise InputError(f"{where} has {len(vector)} numbers, but the file's vectors have {width}.")
    if not np.isfinite(vector).all():
        raise InputError(f"{where} has a value that is not finite.")
    return vector
