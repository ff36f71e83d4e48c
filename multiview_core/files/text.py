"""Text and JSON files as people save them: with a BOM, in UTF-16 or in Windows-1252."""

import json
import logging
import math
from pathlib import Path
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes

from multiview_core.errors import InputError

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 4 << 30
MAX_NESTING = 100

# In order of preference, since the library's own ranking takes "№5" in UTF-8 for Windows-1252.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
# Read as Windows-1252, French and Finnish measure up to 0.6, and Cyrillic and Chinese about 1.5.
_MAX_CHAOS = 0.7


def read_text(path: Path, *, file_names: bool = False, limit: int | None = None) -> str:
    """Read a file as `decode_text` does, unless it is above the `limit` in bytes."""
    limit = limit or MAX_TEXT_BYTES
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is above the limit of {limit >> 20:,} MiB for such a file.")
        return decode_text(path.read_bytes(), str(path), file_names=file_names)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(content: bytes, origin: str, *, file_names: bool = False) -> str:
    """Turn bytes into text in which every line ending is `\\n`.

    With `file_names`, bytes that are not Unicode are kept, as Python keeps them in a path.
    """
    matches = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    readings = {match.encoding: str(match) for match in matches if _is_text(match)}
    encoding = min(readings, key=_ENCODINGS.index, default=None)
    if file_names and encoding in (None, "cp1252"):
        text = content.decode(errors="surrogateescape")
    elif encoding is None:
        raise InputError(
            f"{origin} is not text in UTF-8, UTF-16 or Windows-1252, or it holds NUL bytes. Save "
            "it as UTF-8. Unpack an archive, and save a spreadsheet as CSV."
        )
    else:
        text = readings[encoding]
        if encoding == "cp1252":
            log.warning("%s is not UTF-8; reading it as Windows-1252, which may be wrong.", origin)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Joining files leaves their marks inside (`cat`) or a Ctrl-Z at the end (`copy`).
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _is_text(match: CharsetMatch) -> bool:
    """Tell a true reading from the nonsense that another encoding makes of the same bytes."""
    start = str(match)[:4096]
    if match.encoding in ("utf_16_le", "utf_16_be") and set(start).isdisjoint(" .\n"):
        return False
    return "\0" not in start and (match.encoding != "cp1252" or match.chaos < _MAX_CHAOS)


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
    return f"It has {found!r} there." if found else "It ends too early."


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
