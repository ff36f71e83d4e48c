"""Captions as `x.txt` for `x.jpg`, and the record that tells ours from those that people wrote."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from extract.images.listing import ImageFile
from extract.store.record import content_hash
from multiview_core.errors import InputError
from multiview_core.files.atomic import write_bytes
from multiview_core.files.keys import is_image_name
from multiview_core.jobs.skipped import Skipped
from pipelines.outputs.formats import Output
from pipelines.outputs.journal import Line

log = logging.getLogger(__name__)

LEDGER_NAME = ".sidecars"
"""Each line of this file has a hash of the name and the content of a sidecar that we wrote in its
folder, and a hash of the photo and the settings that it was made from."""
_BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"
"""White space and byte order marks, in UTF-8 and UTF-16."""


@dataclass(eq=False)
class SidecarOutput(Output):
    """A sidecar that has text is kept, and that is also how the job resumes."""

    folder: Path | None
    """Sidecars go into it by key, or else beside the `images`."""
    images: Mapping[str, ImageFile]
    settings: Mapping[str, Any]
    digest_of: Callable[[str], str | None]
    """It gives the hash of a key's photo."""
    overwrite: bool
    redo: bool
    """Whether to replace our own sidecars, where the photo or the settings have changed."""
    _ledgers: dict[Path, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.folder is None and (
            packed := [k for k, it in self.images.items() if it.in_archive]
        ):
            raise InputError(
                f"No sidecar can go beside an image in a tar, such as {packed[0]}. Give --out a "
                "folder."
            )

    def pending(self, keys: Sequence[str]) -> tuple[Sequence[str], list[Skipped]]:
        owners: dict[Path, str] = {}
        pending, skipped, kept = [], [], 0
        for key in keys:
            if (path := self._path(key)) is None:
                skipped.append(Skipped(key, "its key cannot name a file inside the output folder"))
            elif (owner := owners.setdefault(path, key)) != key:
                skipped.append(Skipped(key, f"it shares the sidecar {path.name} with {owner}"))
            elif self.overwrite or not path.exists() or _is_blank(path):
                pending.append(key)
            elif not self.redo or (origin := self._recorded_origin(path)) is None:
                kept += 1
            elif origin != self._origin(self.digest_of(key)):
                pending.append(key)
        if kept and self.redo:
            log.info("Keeping %d sidecars that were written or edited by others.", kept)
        elif kept:
            log.warning(
                "Keeping %d sidecars that exist already. --redo replaces those that caption-images "
                "wrote, and --overwrite replaces them all.",
                kept,
            )
        return pending, skipped

    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        for line in (line for batch in batches for line in batch):
            path, content = self._path(line["image"]), f"{line['caption']}\n".encode()
            assert path is not None
            path.parent.mkdir(parents=True, exist_ok=True)
            # The ledger goes first, so that no kill leaves a sidecar of ours that it lacks.
            with path.with_name(LEDGER_NAME).open("a") as ledger:
                ledger.write(f"\n{_identity(path, content)} {self._origin(line.get('digest'))}")
            write_bytes(path, content, durable=False)

    def _path(self, key: str) -> Path | None:
        if self.folder is None:
            return Path(self.images[key].path).with_suffix(".txt")
        name = Path(f"{key.rpartition('.')[0] if is_image_name(key) else key}.txt")
        parts = name.parts[1:] if name.is_absolute() else name.parts
        too_long = any(len(part.encode("utf-8", "replace")) > 255 for part in parts)
        return None if ".." in parts or too_long else self.folder.joinpath(*parts)

    def _recorded_origin(self, path: Path) -> str | None:
        if (ledger := path.with_name(LEDGER_NAME)) not in self._ledgers:
            lines = ledger.read_text("ascii", "replace").split("\n") if ledger.exists() else []
            self._ledgers[ledger] = dict(line.partition(" ")[::2] for line in lines)
        return self._ledgers[ledger].get(_identity(path, path.read_bytes()))

    def _origin(self, digest: str | None) -> str:
        return content_hash(f"{digest} {self._settings_text}".encode())

    @cached_property
    def _settings_text(self) -> str:
        return json.dumps(self.settings, sort_keys=True)


def _identity(path: Path, content: bytes) -> str:
    return content_hash(ascii(path.name).encode() + content)


def _is_blank(path: Path) -> bool:
    return path.stat().st_size < 32 and not path.read_bytes().strip(_BLANK)
