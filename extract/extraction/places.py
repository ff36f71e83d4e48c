"""Telling a photo that was edited from another photo of the same name, by the folder it is in."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from extract.images.listing import ImageFile
from extract.images.location import parse_location
from extract.store.record import content_hash
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys


class Places:
    """A hidden file in a store, with a hash of each key and of the folder that its photo was in."""

    def __init__(self, store: Path, images: Sequence[ImageFile]) -> None:
        self._store, self._path = store, store / ".places"
        lines = self._path.read_text("ascii", "replace").split("\n") if self._path.exists() else []
        recorded, place_of = dict(line.partition(" ")[::2] for line in lines), cache(_place)
        self._elsewhere: dict[str, str] = {}
        """The folders of the photos that are new, or are not where they were."""
        for image in images:
            place = place_of(os.path.dirname(parse_location(image.path)[0]))  # noqa: PTH120
            if recorded.get(_hash(image.key)) != place:
                self._elsewhere[image.key] = place

    def check(self, changed: Collection[str], unchanged: Collection[str]) -> None:
        """Refuse photos from another folder that differ from those stored under their keys.

        Where as many came along unchanged, it is the same folder, moved or copied.
        """
        strangers = [key for key in changed if key in self._elsewhere]
        if len(strangers) > sum(key in self._elsewhere for key in unchanged):
            raise InputError(
                f"{self._store} has other photos under {len(strangers):,} of these names, which "
                f"came from another folder: {show_keys(strangers)}. To keep both sets, extract a "
                "folder that holds both, or choose another --out. To replace the stored features, "
                "pass --overwrite."
            )

    def record(self) -> None:
        # A store that is read-only may still have nothing to do.
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            lines = (f"\n{_hash(key)} {place}" for key, place in self._elsewhere.items())
            file.write("".join(lines).encode())  # at once, since a job array shares the file


def _place(folder: str) -> str:
    """The inode tells apart two folders that a container mounts at one path."""
    path = Path(os.path.realpath(folder))
    return _hash(f"{path} {os.path.isdir(path) and path.stat().st_ino}")  # noqa: PTH112


def _hash(text: str) -> str:
    return content_hash(ascii(text).encode())[:16]
