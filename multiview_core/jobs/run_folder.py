"""The `--out` folder of a training command, which one job at a time starts, resumes or replaces."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from multiview_core.errors import InputError
from multiview_core.files.atomic import (
    PARTIAL_SUFFIX,
    exclusive,
    json_bytes,
    write_bytes,
    write_json,
)
from multiview_core.files.text import read_versioned

FORMAT_VERSION = 1
METRICS_NAME = "metrics.jsonl"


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
        for name in self.output_names:
            if (path := self.path / name).is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        write_json(self.record, {self.version_key: FORMAT_VERSION, **record})

    def write_metrics(self, lines: Iterable[Mapping[str, Any]]) -> None:
        write_bytes(self.path / METRICS_NAME, b"".join(map(json_bytes, lines)))

    def refusal(self, reason: str) -> InputError:
        """The error for a folder that cannot be resumed. `reason` follows the folder's name."""
        return InputError(
            f"{self.path} {reason}. For a new run, choose another --out or add --overwrite."
        )
