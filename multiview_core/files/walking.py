"""The files below a folder of images, captions, results or features."""

import errno
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from multiview_core.errors import InputError

log = logging.getLogger(__name__)

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found")


def walk_files(folder: Path, *, strict: bool = True) -> Iterator[str]:
    """Yield the relative paths of the files outside hidden folders, by name, following links.

    Unless `strict`, a subfolder that cannot be listed is yielded too, with a slash at its end.
    """

    def walk(path: Path, prefix: str, above: set[Path]) -> Iterator[str]:
        if (real := path.resolve()) in above:  # a loop of links
            return
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            if strict or not prefix:
                raise InputError(f"Cannot list {path}: {error.strerror}.") from error
            yield prefix
            return
        for entry in entries:
            try:
                is_folder = entry.is_dir()
            except OSError as error:
                if error.errno == errno.ELOOP:
                    continue
                is_folder = False
            if not is_folder:
                if not entry.name.startswith("._"):
                    yield prefix + entry.name
            elif entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                log.info("Not looking in the hidden folder %s; name it to include it.", entry.path)
            else:
                yield from walk(
                    Path(entry), f"{prefix}{entry.name}/", {*above, real, *real.parents}
                )

    return walk(folder, "", set())
