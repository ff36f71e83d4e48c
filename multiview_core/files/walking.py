"""The files below a folder of captions, results or features."""

import os
from collections.abc import Iterator
from pathlib import Path

from multiview_core.errors import InputError


def walk_files(folder: Path) -> Iterator[str]:
    """Yield the relative paths of the files outside hidden folders.

    A linked folder is entered once, and a link to a folder above this one not at all.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    seen = set(folder.resolve().parents)
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(root).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "lost+found")
        place = "".join(f"{part}/" for part in Path(root).relative_to(folder).parts)
        yield from (place + name for name in sorted(files) if not name.startswith("._"))
