"""Text and JSON files as people save them: with a BOM, in UTF-16 or in Windows-1252."""

import codecs
import json
import logging
from pathlib import Path
from typing import Any

from extract.store.errors import InputError

log = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTAINERS = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PAR1\x15")


def read_text(path: Path) -> str:
    """The file's text, with every line ending turned into `\\n`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    text = _decode(content, path).replace("\r\n", "\n").replace("\r", "\n")
    # Joining files leaves their marks inside (`cat`) or a Ctrl-Z at the end (`copy`).
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def parse_json(text: str, origin: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise InputError(
            f"{origin} is not valid JSON: {error.msg.removesuffix(' at')} at {line}column "
            f"{error.colno}."
        ) from error
    except ValueError as error:
        raise InputError(f"{origin} has a number too long to be read.") from error
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply to be read as JSON.") from error


def _decode(content: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    head = content[:4096]
    if head.startswith(_CONTAINERS):
        raise InputError(
            f"{path} is not a text file but an archive, a spreadsheet or a Parquet file. "
            "Unpack it, or save it as CSV or JSON."
        )
    if encoding is None and b"\0" in head:
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if min(even, odd) * 8 > max(even, odd) or max(even, odd) * 4 < len(head):
            raise InputError(f"{path} is not a text file: byte {head.index(0)} is NUL.")
        encoding = "utf-16-le" if odd > even else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        # Valid multi-byte UTF-8 elsewhere means a damaged UTF-8 file, not Windows-1252.
        if encoding is None and content.decode("utf-8", "ignore").isascii():
            try:
                text = content.decode("cp1252")
            except UnicodeDecodeError:
                pass
            else:
                log.warning("%s is not UTF-8; reading it as Windows-1252.", path)
                return text
        raise InputError(
            f"{path} has bytes that are not text near byte {error.start}. Save it as UTF-8."
        ) from error
