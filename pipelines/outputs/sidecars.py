"""Captions as `x.txt` for `x.jpg`."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from extract.images.listing import ImageFile
from extract.images.location import stamp_of
from extract.store.record import SourceFile, content_hash
from multiview_core.errors import InputError
from multiview_core.files.guard import LEDGER_NAME, ForeignFileError, Guard, is_vacant
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.jobs.skipped import Skipped
from pipelines.outputs.formats import Output
from pipelines.outputs.journal import SOURCE
from pipelines.outputs.layouts import Line

log = logging.getLogger(__name__)

State = Enum("State", "FREE FOREIGN CURRENT OTHER_PHOTO OTHER_SETTINGS")
"""What is at a sidecar's path. The last three are sidecars that are as we wrote them."""


class _Basis(NamedTuple):
    """The hashes that the guard's ledger keeps for a sidecar."""

    work: str = ""
    """Of the photo's content and the settings together."""
    settings: str = ""
    stamp: str = ""
    """Of the photo's size and times. While they stay the same, the photo need not be read."""


class SidecarOutput(Output):
    def __init__(
        self,
        folder: Path | None,
        photos: Mapping[str, ImageFile],
        settings: Mapping[str, Any],
        digest_of: Callable[[str], str | None],
        overwrite: bool,
        redo: bool,
    ) -> None:
        """Sidecars go into `folder` by key, or else beside the `photos`. With `redo`, our own are
        replaced where the settings have changed, as they always are where the photo has."""
        if folder is None and (packed := [key for key in photos if photos[key].in_archive]):
            raise InputError(
                f"No sidecar can go beside an image in a tar, such as {packed[0]}. Give --out a "
                "folder."
            )
        self._folder, self._photos, self._digest_of = folder, photos, digest_of
        self._settings = json.dumps(settings, sort_keys=True)
        self._guard, self._redo = Guard(overwrite), redo
        self._paths: dict[str, Path] = {}
        self._outdated: set[str] = set()

    def pending(self, keys: Sequence[str]) -> tuple[Sequence[str], list[Skipped]]:
        owners: dict[Path, str] = {}
        skipped = []
        for key in keys:
            if (path := self._path(key)) is None:
                skipped.append(Skipped(key, "its key cannot name a file inside the output folder"))
            elif path.exists() and not path.is_file():
                skipped.append(Skipped(key, f"its sidecar, {path.name}, is not a regular file"))
            elif (owner := owners.setdefault(path, key)) != key:
                skipped.append(Skipped(key, f"it shares the sidecar {path.name} with {owner}"))
        for folder in {path.parent for path in owners}:
            _migrate(folder)
        states: dict[State, list[str]] = {state: [] for state in State}
        for path, key in owners.items():
            states[self._state(key, path)].append(key)
        self._outdated = set(states[State.OTHER_PHOTO])
        if (others := states[State.OTHER_SETTINGS]) and not self._redo:
            raise InputError(
                f"The sidecars of {len(others):,} photos were made with another model or other "
                f"settings: {show_keys(others)}. Repeat those settings, or pass --redo to replace "
                "them. It keeps any that a person wrote or edited."
            )
        pending = self._outdated.union(states[State.FREE], others)
        if count := len(states[State.FOREIGN]):
            log.info("Keeping %d sidecars that were written or edited by others.", count)
        self._paths = {key: path for path, key in owners.items() if key in pending}
        return list(self._paths), skipped

    def _state(self, key: str, path: Path) -> State:
        if self._guard.overwrite or is_vacant(path):
            return State.FREE
        if (basis := self._guard.basis(path)) is None:
            return State.FOREIGN
        recorded = _Basis(*basis.split()[:3])
        source = stamp_of(self._photos[key].path) if self._photos else None
        if source and recorded[1:] == self._basis(None, source)[1:]:
            return State.CURRENT
        present = self._basis(digest := self._digest_of(key), source)
        if recorded.work == present.work:
            return State.CURRENT
        if recorded.settings != present.settings:
            return State.OTHER_SETTINGS
        return State.CURRENT if digest is None else State.OTHER_PHOTO

    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        for line in (line for batch in batches for line in batch):
            path = self._paths[line["image"]]
            basis = self._basis(line.get("digest"), line.get(SOURCE))
            self._outdated.discard(line["image"])
            try:
                content = f"{line['caption']}\n".encode()
                self._guard.write(path, content, " ".join(basis), durable=False)
            except ForeignFileError:
                log.info("Keeping %s, which someone saved while this job ran.", path)
        for key in self._outdated:  # these photos have become unreadable
            self._guard.remove(self._paths[key])

    def _path(self, key: str) -> Path | None:
        if self._folder is None:
            return Path(self._photos[key].path).with_suffix(".txt")
        name = Path(f"{key.rpartition('.')[0] if is_image_name(key) else key}.txt")
        parts = name.parts[1:] if name.is_absolute() else name.parts
        too_long = any(len(part.encode("utf-8", "replace")) > 255 for part in parts)
        return None if ".." in parts or too_long else self._folder.joinpath(*parts)

    def _basis(self, digest: str | None, source: SourceFile | None) -> _Basis:
        texts = f"{digest} {self._settings}", self._settings, str(source and source.stamp)
        return _Basis(*(content_hash(text.encode()) for text in texts))


def _migrate(folder: Path) -> None:
    """Move the lines of format 1, which had a ledger of its own for sidecars, into the guard's."""
    with suppress(OSError):
        lines = (folder / ".sidecars").read_bytes()
        with (folder / LEDGER_NAME).open("ab") as ledger:
            ledger.write(lines)
        (folder / ".sidecars").unlink()
