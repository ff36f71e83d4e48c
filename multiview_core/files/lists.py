"""List files: one path a line, relative to the list's folder or else to the working folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys


def listed_paths(listing: Path, text: str) -> Iterator[tuple[str, str]]:
    """Yield each line, which is a key, with its path. Missing files come too, unless all are."""
    any_exists, missing = False, []
    for number, line in enumerate(text.split("\n"), 1):
        if not (key := line.strip().strip('"')):
            continue
        names = key, key.replace("\\", "/")
        places = [str(base / name) for base in (listing.parent, Path()) for name in names]
        if found := next(filter(os.path.lexists, places), None):
            any_exists = True
            yield key, found
        elif not key.startswith("#"):
            if "\0" in key or key != key.encode(errors="replace").decode():
                raise InputError(f"{listing}, line {number} is not text in UTF-8. Save it as such.")
            missing.append(key)
            yield key, places[0]
    if missing and not any_exists:
        raise InputError(
            f"{listing} is not an image, and as a list it names no file that exists, beside it or "
            f"in the working folder: {show_keys(key[:200] for key in missing)}."
        )
