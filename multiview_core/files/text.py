"""Text and JSON files as people save them: with a BOM, in UTF-16 or in Windows-1252."""

import codecs
import json
import logging
import os
from pathlib import Path
from typing import Any

from multiview_core.errors import InputError

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 4 << 30
MAX_NESTING = 100

_HEAD_BYTES = 4096
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTAINERS = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PAR1\x15")


def read_text(path: Path, *, file_names: bool = False) -> str:
    """The file's text, with every line ending turned into `\\n`.

    With `file_names`, bytes that are not UTF-8 are kept, as Python keeps them in a path.
    """
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            _encoding(head, str(path))  # a film is refused before it is read
            if os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES:
                raise InputError(
                    f"{path} is above the limit of {MAX_TEXT_BYTES >> 30} GiB for a text file. "
                    "Split it, and give each part."
                )
            content = head + file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return decode_text(content, str(path), file_names=file_names)


def decode_text(content: bytes, origin: str, *, file_names: bool = False) -> str:
    text = _decode(content, origin, file_names).replace("\r\n", "\n").replace("\r", "\n")
    # Joining files leaves their marks inside (`cat`) or a Ctrl-Z at the end (`copy`).
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def read_versioned(path: Path, newest: int, key: str = "format_version") -> dict[str, Any]:
    """Read a JSON object, if this release knows the format version that it has under `key`."""
    content = read_json(path)
    version = content.get(key) if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} is damaged: it has no {key}.")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade multiview-caption."
        )
    return content


def parse_json(text: str, origin: str) -> Any:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise InputError(
            f"{origin} is not valid JSON: {error.msg.removesuffix(' at')} at {line}column "
            f"{error.colno}. {_json_hint(text, error.pos)}"
        ) from error
    except ValueError as error:
        raise InputError(f"{origin} has a number too long to be read.") from error
    except RecursionError as error:
        raise too_deep(origin) from error
    return value if len(text) < 2 * MAX_NESTING else check_nesting(value, origin)


def _json_hint(text: str, position: int) -> str:
    found = text[position : position + 30].partition("\n")[0]
    before = text[max(0, position - 200) : position].rstrip()
    if found.startswith(("]", "}")) and before.endswith(","):
        return "Remove the comma before that bracket."
    if found.startswith(("```", "//", "/*", "#")):
        return f"Remove {found!r}: JSON has no comments or Markdown fences."
    if not text.strip():
        return "It is empty."
    return f"It has {found!r} there." if found else "It ends too early."


def check_nesting(value: Any, origin: str) -> Any:
    level = [[value]]
    for _ in range(MAX_NESTING + 1):
        groups = (group.values() if isinstance(group, dict) else group for group in level)
        level = [item for group in groups for item in group if type(item) in (dict, list)]
        if not level:
            return value
    raise too_deep(origin)


def too_deep(origin: str) -> InputError:
    return InputError(f"{origin} is nested too deeply: the limit is {MAX_NESTING} levels.")


def _encoding(head: bytes, origin: str) -> str | None:
    """What a file's first bytes show, if anything. Raises `InputError` unless they are text."""
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if head.startswith(_CONTAINERS):
        raise InputError(
            f"{origin} is not a text file but an archive, a spreadsheet or a Parquet file. "
            "Unpack it, or save it as CSV or JSON."
        )
    if encoding is None and b"\0" in head:
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if min(even, odd) * 8 > max(even, odd) or max(even, odd) * 4 < len(head):
            raise InputError(f"{origin} is not a text file: byte {head.index(0)} is NUL.")
        encoding = "utf-16-le" if odd > even else "utf-16-be"
    return encoding


def _decode(content: bytes, origin: str, file_names: bool) -> str:
    encoding = _encoding(content[:_HEAD_BYTES], origin)
    try:
        return content.decode(encoding or "utf-8", "surrogateescape" if file_names else "strict")
    except UnicodeDecodeError as error:
        # Valid multi-byte UTF-8 elsewhere means a damaged UTF-8 file, not Windows-1252.
        if encoding is None and content.decode("utf-8", "ignore").isascii():
            try:
                text = content.decode("cp1252")
            except UnicodeDecodeError:
                pass
            else:
                log.warning("%s is not UTF-8; reading it as Windows-1252.", origin)
                return text
        raise InputError(
            f"{origin} has bytes that are not text near byte {error.start}. Save it as UTF-8."
        ) from error
