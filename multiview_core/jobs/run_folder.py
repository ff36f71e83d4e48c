"""The `--out` folder of a training command, which one job at a time starts, resumes or replaces."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from multiview_core.errors import InputError
from multiview_core.files.atomic import (
    PARTIAL_SUFFIX,
    atomic_path,
    exclusive,
    json_bytes,
    write_bytes,
    write_json,
)
from multiview_core.files.text import read_versioned

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
METRICS_NAME = "metrics.jsonl"
_REPLACING, _FINISHED, _DISCARDED = ".replacing", ".finished", ".discarded"


class BaseRunFolder:
    """A run begins by writing its record: a versioned JSON file that says what it trains on.

    A subclass names its files, and decides which changes to the record forbid resuming.
    """

    command: ClassVar[str]
    """The command that trains in this kind of folder."""
    record_name: ClassVar[str]
    version_key: ClassVar[str]
    """The key of the format's version in the folder's JSON files."""
    output_names: ClassVar[tuple[str, ...]]
    """What a run writes beside its record. They are deleted in this order, which must never
    leave a half-deleted run that looks sound."""
    work_names: ClassVar[tuple[str, ...]]
    """The outputs that took training to make."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / self.record_name

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other trainers out, and delete the half-written files of any that was killed."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another {self.command} is using {self.path}. Wait for it, or choose another --out."
        with exclusive(self.path / ".lock", busy):
            for partial in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                partial.unlink()
            self._take_in_finished()
            yield

    def read_record(self) -> dict[str, Any] | None:
        """Return the record of the run here, or None if the folder is free for a new one."""
        if self.record.exists():
            return read_versioned(self.record, FORMAT_VERSION, self.version_key)
        for name in self.output_names:
            if (self.path / name).exists():
                raise self.refusal(f"is not a run of {self.command}, and holds a {name} of its own")
        return None

    def start(self, record: Mapping[str, Any]) -> None:
        """Delete the outputs of any earlier run, and write the new run's record."""
        self._delete_outputs()
        write_json(self.record, {self.version_key: FORMAT_VERSION, **record})

    @property
    def replacement(self) -> Self:
        """Where a run that is to replace this one trains, so that a failure costs nothing."""
        return type(self)(self.path / ".replacement")

    @property
    def has_work(self) -> bool:
        return any((self.path / name).exists() for name in self.work_names)

    @property
    def newest(self) -> Self:
        return self.replacement if self.replacement.has_work else self

    def choose(self, overwrite: bool, resumes: Callable[[Self], bool]) -> tuple[Self, bool]:
        """Return the folder to train in, and whether to start afresh there.

        With `overwrite`, only a run that `overwrite` began is resumed, and only if it `resumes`.
        """
        newest = self.newest
        if not overwrite:
            return newest, False
        with suppress(InputError):
            if (newest.path / _REPLACING).exists() and resumes(newest):
                return newest, False
        chosen = self.replacement if self.has_work else self
        if chosen is not self:
            log.info("The run in %s stays until the new one has finished.", self.path)
        chosen.path.mkdir(exist_ok=True)
        (chosen.path / _REPLACING).touch()
        return chosen, True

    def settle(self, finished: Self) -> None:
        """Make the run that has `finished` this folder's own."""
        if finished.path != self.path:
            finished.path.rename(self.path / _FINISHED)
            self._take_in_finished()
        shutil.rmtree(self.replacement.path, ignore_errors=True)
        (self.path / _REPLACING).unlink(missing_ok=True)

    def _take_in_finished(self) -> None:
        """Copy a finished replacement over the old run. After a kill, this can be done again."""
        shutil.rmtree(self.path / _DISCARDED, ignore_errors=True)
        if (finished := self.path / _FINISHED).exists():
            self._delete_outputs()
            for name in (self.record_name, *reversed(self.output_names)):
                if (source := finished / name).is_dir():
                    shutil.copytree(source, self.path / name)
                elif source.exists():
                    with atomic_path(self.path / name) as partial:
                        shutil.copyfile(source, partial)
            shutil.rmtree(finished.rename(self.path / _DISCARDED))

    def _delete_outputs(self) -> None:
        for name in self.output_names:
            if (path := self.path / name).is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def write_metrics(self, lines: Iterable[Mapping[str, Any]]) -> None:
        write_bytes(self.path / METRICS_NAME, b"".join(map(json_bytes, lines)))

    def refusal(self, reason: str) -> InputError:
        """The error for a folder that cannot be resumed. `reason` follows the folder's name."""
        return InputError(
            f"{self.path} {reason}. For a new run, choose another --out or add --overwrite."
        )
