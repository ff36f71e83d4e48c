"""List files: one path a line, relative to the list's folder or else to the working folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys


def listed_paths(listing: Path, text: str) -> Iterator[tuple[str, str]]:
    """Yield each line, which is a key, with its path. Missing files come too, unless all are."""
    any_exists, missing = False, []
    for line in text.split("\n"):
        if not (line := line.strip().strip('"')):
            continue
        if "\0" in line:
            raise InputError(f"{listing} is not an image, a tar or a list of paths: it holds NUL.")
        places = [
            (key, str(base / name))
            for key in _readings(line)
            for base in (listing.parent, Path())
            for name in dict.fromkeys([key, key.replace("\\", "/")])
        ]
        if found := next((place for place in places if os.path.lexists(place[1])), None):
            any_exists = True
            yield found
        elif not line.startswith("#"):
            missing.append(places[0][0])
            yield places[0]
    if missing and not any_exists:
        raise InputError(
            f"{listing} is not an image, and as a list it names no file that exists, beside it or "
            f"in the working folder: {show_keys(key[:200] for key in missing)}."
        )


def _readings(line: str) -> list[str]:
    """Bytes that are not UTF-8 are Windows-1252, or else the very bytes of a file's name."""
    if not re.search("[\udc80-\udcff]", line):
        return [line]
    return [line.encode(errors="surrogateescape").decode("cp1252", "surrogateescape"), line]
