"""Finding a view's weights, by their hash when a store or a model has recorded one."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from multiview_core.errors import InputError

WEIGHTS_VARIABLE = "MULTIVIEW_CAPTION_WEIGHTS"
CACHE_VARIABLE = "MULTIVIEW_CAPTION_CACHE"


def cache_folder() -> Path:
    """Return the folder that keeps all downloads other than the hub's."""
    if folder := os.environ.get(CACHE_VARIABLE):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "multiview-caption"


@dataclass(frozen=True)
class WeightsFile:
    """A file of weights, identified by its hash."""

    path: Path
    sha256: str
    size: int

    @classmethod
    def at(cls, path: Path) -> "WeightsFile":
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read the weights {path}: {error.strerror}.") from error
        return cls(path.absolute(), digest, path.stat().st_size)


NO_WEIGHTS = WeightsFile(Path(), "", 0)
"""The weights of a view that needs none."""


@dataclass(frozen=True)
class WeightsSearch:
    """What is known about a view's weights before they are found."""

    view: str
    given: Path | None = None
    """The path that the user passed with `--weights`."""
    recorded: WeightsFile | None = None
    """The weights with which a store or a model says that its features were made."""

    def find(
        self, download: Callable[[], Path], cached: Callable[[], Path | None] = lambda: None
    ) -> WeightsFile:
        """Find the weights. `cached` gives the file that `download` would, if that is here."""
        if self.given is not None:
            return self._checked(self.given)
        if self.recorded is None:
            return WeightsFile.at(cached() or download())
        for path in self._candidates(self.recorded, cached):
            with suppress(OSError, InputError):  # absent, or another user's
                if path.is_file() and path.stat().st_size == self.recorded.size:
                    found = WeightsFile.at(path)
                    if found.sha256 == self.recorded.sha256:
                        return found
        return self._checked(download())

    @staticmethod
    def _candidates(recorded: WeightsFile, cached: Callable[[], Path | None]) -> Iterator[Path]:
        if folder := os.environ.get(WEIGHTS_VARIABLE):
            yield from sorted(Path(folder).rglob("*"))
        if path := cached():
            yield path
        yield from sorted(cache_folder().rglob("*"))
        yield recorded.path

    def _checked(self, path: Path) -> WeightsFile:
        found = WeightsFile.at(path)
        if self.recorded is not None and found.sha256 != self.recorded.sha256:
            raise InputError(
                f"{self.view} needs the weights with SHA-256 {self.recorded.sha256[:16]}…, last "
                f"seen at {self.recorded.path}, but {path} has {found.sha256[:16]}…. Pass the "
                f"right file as --weights {self.view}=PATH, or put it in the folder that "
                f"${WEIGHTS_VARIABLE} names."
            )
        return found
