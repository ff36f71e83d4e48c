"""Finding the lines of an output whose photos have changed since they were captioned."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from extract.images.identity import PresentPhoto
from extract.images.listing import ImageFile
from extract.store.record import SourceFile
from multiview_core.jobs.progress import tracked
from pipelines.outputs.journal import hidden_beside

Changed = Callable[[Mapping[str, SourceFile]], list[str]]
"""Given the sources that lines were made from, by key, it returns the keys that now differ."""


def changed_in_store(source_of: Callable[[str], SourceFile | None]) -> Changed:
    def differs(now: SourceFile | None, earlier: SourceFile) -> bool:
        if now is None or not earlier.digest:
            return bool(now and now.size and earlier.size and now.size != earlier.size)
        return now.digest != earlier.digest

    return lambda done: [key for key in done if differs(source_of(key), done[key])]


class PhotoStamps:
    """A hidden file beside an output, which keeps the size and the times that each digest was seen
    with. It only saves reading the photos again, so it may be lost or cut at any time."""

    def __init__(self, out: Path, photos: Mapping[str, ImageFile]) -> None:
        self._path, self._photos = hidden_beside(out, "stamps"), photos

    def changed(self, done: Mapping[str, SourceFile]) -> list[str]:
        seen = set(self._path.read_bytes().splitlines(True)) if self._path.exists() else set()
        changed, touched = [], []
        for key, earlier in tracked("Looking for changes", done.items(), len(done)):
            photo = PresentPhoto(self._photos[key].path)
            if photo.source is None or _entry(photo.source, earlier.digest) in seen:
                continue
            if not earlier.digest:  # the first release's lines have only the size
                changed += [key] * (earlier.size not in (0, photo.source.size))
            elif (same := photo.matches(earlier)) is False:
                changed.append(key)
            elif same:
                touched.append(photo.source)
        self.note(touched)
        return changed

    def note(self, sources: Iterable[SourceFile]) -> None:
        # On a full disk, it is the output's own next write that stops the job.
        with suppress(OSError), self._path.open("ab") as file:
            file.writelines(_entry(source, source.digest) for source in sources)


def _entry(source: SourceFile, digest: str) -> bytes:
    return " ".join(map(str, (digest, *source.stamp, "\n"))).encode()
