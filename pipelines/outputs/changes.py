"""Finding the rows of an output that are out of date, because their photos have changed."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from extract.images.identity import PresentPhoto
from extract.images.listing import ImageFile
from extract.store.record import SourceFile
from multiview_core.files.keys import show_keys
from multiview_core.jobs.progress import tracked
from pipelines.outputs.caption_file import CaptionFile
from pipelines.outputs.journal import hidden_beside

log = logging.getLogger(__name__)

HasChanged = Callable[[str, SourceFile], bool]
"""Given a key and the photo that its row was made from, it tells whether the photo differs."""


def drop_changed(output: CaptionFile, keys: Sequence[str], has_changed: HasChanged) -> None:
    """Drop our rows of the photos that have changed, so that they are captioned again."""
    done, changed = [key for key in keys if key in output.journal.current], set()
    for key in tracked("Looking for changes", done, len(done)):
        line = output.journal[key]
        if has_changed(key, SourceFile(line.get("file_size", 0), digest=line.get("digest", ""))):
            changed.add(key)
    if edited := sorted(output.edited_among(changed)):
        log.warning(
            "%d photos have changed, and keep their edited rows: %s. Delete a row to have its "
            "photo captioned again.",
            *(len(edited), show_keys(edited)),
        )
    if ours := sorted(changed.difference(edited)):
        log.info("Captioning %d changed photos again: %s", len(ours), show_keys(ours))
        output.drop(ours)


class PhotoStamps:
    """A hidden file beside an output, which keeps the size and the times that each digest was seen
    with. It only saves reading the photos again, so it may be lost or cut at any time."""

    def __init__(self, out: Path, photos: Mapping[str, ImageFile]) -> None:
        self._path, self._photos = hidden_beside(out, "stamps"), photos
        self._seen = set(self._path.read_bytes().splitlines(True)) if self._path.exists() else set()

    def has_changed(self, key: str, earlier: SourceFile) -> bool:
        photo = PresentPhoto(self._photos[key].path)
        if photo.source is None or _entry(photo.source, earlier.digest) in self._seen:
            return False
        if same := photo.matches(earlier):
            self.note([photo.source])
        return same is False

    def note(self, sources: Iterable[SourceFile]) -> None:
        # On a full disk, it is the output's own next write that stops the job.
        with suppress(OSError), self._path.open("ab") as file:
            file.writelines(_entry(source, source.digest) for source in sources)


def _entry(source: SourceFile, digest: str) -> bytes:
    return " ".join(map(str, (digest, *source.stamp, "\n"))).encode()
