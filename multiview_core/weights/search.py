"""Finding a view's weights, by their hash when a store or a model has recorded one."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.text import read_json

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
    commit: str = field(default="", compare=False)
    """The commit of the hub's repository that had the file, if it came from one."""

    @classmethod
    def at(cls, path: Path) -> "WeightsFile":
        digest, size = hashlib.sha256(), 0
        try:
            for part in checkpoint_files(path):
                with part.open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
                    size += file.tell()
        except OSError as error:
            raise InputError(
                f"Cannot read the weights {error.filename or path}: {error.strerror}."
            ) from error
        folder = path.absolute().parent
        commit = folder.name if folder.parent.name == "snapshots" else ""
        return cls(path.absolute(), digest.hexdigest(), size, commit)


def checkpoint_files(path: Path) -> list[Path]:
    """Return the file, and after the index of a sharded checkpoint, the shards beside it."""
    if not path.name.endswith(".index.json"):
        return [path]
    shards = read_json(path).get("weight_map", {}).values()
    return [path, *(path.with_name(Path(name).name) for name in sorted(set(shards)))]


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
        self, download: Callable[[], Path], cached: Callable[[], list[Path]] = list
    ) -> WeightsFile:
        """Find the weights. `cached` lists where downloads may be, with the current one first."""
        if self.given is not None:
            return self._checked(self.given)
        if self.recorded is None:
            return WeightsFile.at(next(filter(Path.is_file, cached()), None) or download())
        for path in self._candidates(self.recorded, cached):
            with suppress(OSError, InputError, AttributeError):  # absent, or another's
                sizes = (it.stat().st_size for it in checkpoint_files(path))
                if path.is_file() and sum(sizes) == self.recorded.size:
                    found = WeightsFile.at(path)
                    if found.sha256 == self.recorded.sha256:
                        return found
        return self._checked(download())

    @staticmethod
    def _candidates(recorded: WeightsFile, cached: Callable[[], list[Path]]) -> Iterator[Path]:
        if folder := os.environ.get(WEIGHTS_VARIABLE):
            yield from sorted(Path(folder).rglob("*"))
        yield from cached()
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
