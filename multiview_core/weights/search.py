"""Finding a view's weights, by their hash when a store or a model has recorded one."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.atomic import write_bytes
from multiview_core.files.text import read_json

WEIGHTS_VARIABLE = "MULTIVIEW_CAPTION_WEIGHTS"
CACHE_VARIABLE = "MULTIVIEW_CAPTION_CACHE"
REMEMBERED_BYTES = 64 << 20
"""The hash of weights of this size or more is kept in the cache, until their files change."""
TICK_SECONDS = 2.0
"""The coarsest step in which any file system records the time of a change."""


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
        try:
            files = checkpoint_files(path)
            size = sum(file.stat().st_size for file in files)
            sha256 = _remembered_hash(files) if size >= REMEMBERED_BYTES else _hash(files)
        except OSError as error:
            raise InputError(
                f"Cannot read the weights {error.filename or path}: {error.strerror}."
            ) from error
        folder = path.absolute().parent
        commit = folder.name if folder.parent.name == "snapshots" else ""
        return cls(path.absolute(), sha256, size, commit)


def _hash(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _remembered_hash(files: list[Path]) -> str:
    """Hash files only if their sizes or times are new. No program can set a file's `ctime` back."""
    stats = {str(file.resolve()): file.stat() for file in files}
    state = [(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()]
    note = cache_folder() / "hashes" / hashlib.sha256(ascii(state).encode()).hexdigest()[:32]
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", known := note.read_text("ascii")):
            return known
    # A write within the same tick as the last one would leave the times as they are.
    age = time.time() - max(stat.st_ctime for stat in stats.values())
    time.sleep(min(max(TICK_SECONDS - age, 0), TICK_SECONDS))
    sha256 = _hash(files)
    with suppress(OSError):  # the cache may be read-only
        write_bytes(note, sha256.encode(), durable=False)
    return sha256


def remember_place(weights: WeightsFile) -> None:
    """Note in the cache where a file is, since a model records only its name and its hash."""
    place = bytes(weights.path)  # each copy has its own note, as any one may be deleted
    name = f"{weights.sha256}-{hashlib.sha256(place).hexdigest()[:16]}"
    with suppress(OSError):  # without the note, a job asks for --weights
        write_bytes(cache_folder() / "places" / name, place)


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
            with suppress(OSError, ValueError, InputError, AttributeError):  # absent, or foreign
                sizes = (file.stat().st_size for file in checkpoint_files(path))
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
        with suppress(OSError, ValueError):
            for note in sorted((cache_folder() / "places").iterdir()):
                if note.name.startswith(f"{recorded.sha256}-"):
                    yield Path(os.fsdecode(note.read_bytes()))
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
