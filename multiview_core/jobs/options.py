"""The options that extraction and captioning share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from multiview_core.files.paths import PathName
from multiview_core.jobs.cores import check_workers
from multiview_core.jobs.job_array import JobPart


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """Each field is a flag of the commands, and a keyword of the Python API."""

    exclude: str | Sequence[str] | None = None
    """Glob patterns for the images to leave out."""
    boxes: PathName | None = None
    weights: Mapping[str, PathName] | None = None
    """Checkpoints by the name of their view."""
    overwrite: bool = False
    workers: int | None = None
    """The number of processes that decode images."""
    precision: str | None = None
    device: str | None = None
    shard: str | None = None
    ray: str | bool | None = None

    def __post_init__(self) -> None:
        check_workers(self.workers)
        if self.shard is not None:
            JobPart.parse(self.shard)

    @cached_property
    def part(self) -> JobPart | None:
        return None if self.shard is None else JobPart.parse(self.shard)

    @property
    def weight_paths(self) -> dict[str, Path]:
        return {name: Path(path) for name, path in (self.weights or {}).items()}
