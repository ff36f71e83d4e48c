"""Reading text and JSON files."""

import json
from pathlib import Path
from typing import Any

from multiview_core.errors import InputError

MAX_TEXT_BYTES = 4 << 30
MAX_NESTING = 100


def read_text(
    path: Path, encoding: str | None = None, errors: str = "strict", limit: int = MAX_TEXT_BYTES
) -> str:
    """Read a file as `decode_text` does, unless it is above the `limit` in bytes."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is above the limit of {limit >> 20:,} MiB for such a file.")
        return decode_text(path.read_bytes(), str(path), encoding, errors)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(
    content: bytes, origin: str, encoding: str | None = None, errors: str = "strict"
) -> str:
    """Decode UTF-8, UTF-16 or the named `encoding`, and turn every line ending into `\\n`."""
    encoding = encoding or json.detect_encoding(content)
    if "\0" in content[:4096].decode(encoding, "replace"):
        raise InputError(
            f"{origin} is not text: it holds NUL bytes. Unpack an archive, and save a spreadsheet "
            "or a database as CSV."
        )
    try:
        text = content.decode(encoding, errors).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start].decode(encoding, "replace") + ".").splitlines())
        raise InputError(
            f"{origin}, line {line} is not valid {encoding.upper()}. Save the file as UTF-8. For "
            "--captions, you can name its encoding instead, as in --encoding cp1252."
        ) from error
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
    """Parse JSON, or raise an `InputError` that names the faulty place in `origin`."""
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        near = text[max(0, error.pos - 15) : error.pos + 15]
        raise InputError(
            f"{origin} is not valid JSON: {error.msg.removesuffix(' at')} at {line}column "
            f"{error.colno}, near {near!r}. Check for a cut, a stray comma or single quotes."
        ) from error
    except ValueError as error:
        raise InputError(f"{origin} has a number too long to be read.") from error
    except RecursionError as error:
        raise too_deep(origin) from error
    return value if len(text) < 2 * MAX_NESTING else check_nesting(value, origin)


def check_nesting(value: Any, origin: str) -> Any:
    """Return `value`, unless its lists and dicts are nested beyond the limit."""
    level = [[value]]
    for _ in range(MAX_NESTING + 1):
        groups = (group.values() if isinstance(group, dict) else group for group in level)
        level = [item for group in groups for item in group if type(item) in (dict, list)]
        if not level:
            return value
    raise too_deep(origin)


def too_deep(origin: str) -> InputError:
    return InputError(f"{origin} is nested too deeply: the limit is {MAX_NESTING} levels.")
