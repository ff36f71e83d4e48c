"""From what users name, which is paths, folders and list files, to the files that are meant."""

import errno
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

log = logging.getLogger(__name__)

PathName = str | os.PathLike[str]

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found")


def as_paths(paths: PathName | Sequence[PathName]) -> list[Path]:
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(isinstance(path, str | os.PathLike) for path in listed):
        raise InputError(f"Expected a path or a list of paths, not {paths!r:.60}.")
    return [Path(path) for path in listed]


def walk_files(folder: Path, *, strict: bool = True) -> Iterator[str]:
    """Yield the relative paths of the files outside hidden folders, by name, following links.

    Unless `strict`, a subfolder that cannot be listed is yielded too, with a slash at its end.
    """

    def walk(path: Path, prefix: str, above: set[Path]) -> Iterator[str]:
        if (real := path.resolve()) in above:  # a link back to a folder that is being walked
            return
        above = above | {real, *real.parents}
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
            if is_folder and (entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS):
                log.info("Not looking in the hidden folder %s; name it to include it.", entry.path)
            elif is_folder:
                yield from walk(Path(entry), f"{prefix}{entry.name}/", above)
            elif not entry.name.startswith("._"):
                yield prefix + entry.name

    return walk(folder, "", set())


def listed_paths(listing: Path, text: str) -> Iterator[tuple[str, str]]:
    """Yield each line, which is a key, with its path beside the list or in the working folder.

    Missing files come too, unless all are.
    """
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
