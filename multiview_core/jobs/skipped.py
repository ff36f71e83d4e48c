"""The list of inputs that a job passed over, each with its reason."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from multiview_core.files.atomic import exclusive, json_bytes
from multiview_core.files.guard import ForeignFileError, Guard
from multiview_core.jobs.job_array import JobPart

log = logging.getLogger(__name__)

SKIPPED_NAME = "skipped.jsonl"


@dataclass(frozen=True)
class Skipped:
    image: str
    reason: str


def _paths(out: Path) -> list[Path]:
    """Return the list's usual path, and a spare one for when a person's file is there."""
    names = SKIPPED_NAME, f"latest.{SKIPPED_NAME}"
    return [out / name if out.is_dir() else out.with_name(f"{out.name}.{name}") for name in names]


def read_skipped(out: Path) -> list[Skipped]:
    """Return the list in the output folder `out`, or beside the output file `out`."""
    for path in reversed(_paths(out)):
        with suppress(ValueError, TypeError):
            if path.is_file():
                return [Skipped(**json.loads(line)) for line in path.read_bytes().splitlines()]
    return []


def write_skipped(out: Path, skipped: Sequence[Skipped], part: JobPart | None = None) -> None:
    """Replace the list that belongs to `out`, or remove it if nothing was skipped.

    In a folder that a job array shares, only the lines of `part` are replaced.
    """
    paths, listed, guard = _paths(out), skipped, Guard()
    with ExitStack() as stack:
        if part is not None and out.is_dir() and (skipped or any(map(Path.exists, paths))):
            busy = f"Waiting for another job that is listing skipped images in {out}."
            stack.enter_context(exclusive(out / ".skipped.lock", busy, wait=True))
            others = (item for item in read_skipped(out) if item.image not in part)
            listed = sorted([*others, *skipped], key=lambda item: item.image)
        content = b"".join(json_bytes(vars(item)) for item in listed)
        for path in paths:
            if not content:
                guard.remove(path)
                continue
            with suppress(ForeignFileError):
                guard.write(path, content)
                content = b""
                if skipped:
                    log.warning("%d skipped; the reasons are in %s", len(skipped), path)


def log_skipped(item: Skipped) -> None:
    extra = {"event": "skipped", "fields": vars(item)}
    log.warning("Skipped %s: %s.", item.image, item.reason, extra=extra)
