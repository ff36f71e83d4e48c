"""Telling whether a photo is still the one that some work was done on."""

from contextlib import suppress

from extract.images.decode import UnreadableImage, read_file
from extract.images.location import stamp_of
from extract.store.record import SourceFile


class PresentPhoto:
    """A photo as it is now. It is read at most once, and only if its size and times leave doubt."""

    def __init__(self, location: str) -> None:
        self._location, self._is_read = location, False
        self.source = stamp_of(location)
        """It is None for a missing photo, and has a digest once the photo has been read."""

    def matches(self, earlier: SourceFile) -> bool | None:
        """Tell whether it has the content of `earlier`. None means that it cannot be read."""
        if self.source is None:
            return None
        if self.source.size != earlier.size:
            return False
        if self.source.stamp == earlier.stamp:
            return True
        return None if self.digest is None else self.digest == earlier.digest

    @property
    def digest(self) -> str | None:
        if not self._is_read:
            self._is_read = True
            with suppress(UnreadableImage):
                self.source = read_file(self._location)[1]
        return (self.source and self.source.digest) or None
