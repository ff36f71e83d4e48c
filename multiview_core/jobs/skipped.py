"""The list of inputs that a job passed over, each with its reason."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.atomic import exclusive, json_bytes, write_bytes
from multiview_core.jobs.job_array import JobPart

log = logging.getLogger(__name__)

SKIPPED_NAME = "skipped.jsonl"


@dataclass(frozen=True)
class Skipped:
    image: str
    reason: str


def skipped_path(out: Path) -> Path:
    """Return `skipped.jsonl` in an output folder, or `FILE.skipped.jsonl` beside an output file."""
    return out / SKIPPED_NAME if out.is_dir() else out.with_name(f"{out.name}.{SKIPPED_NAME}")


def read_skipped(out: Path) -> list[Skipped]:
    if not (path := skipped_path(out)).exists():
        return []
    try:
        return [Skipped(**json.loads(line)) for line in path.read_bytes().splitlines()]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a list of skipped images. Delete it.") from error


def write_skipped(out: Path, skipped: Sequence[Skipped], part: JobPart | None = None) -> None:
    """Replace the list that belongs to `out`; with nothing skipped, remove it. Of the list in a
    folder that a job array shares, only the lines of `part` are replaced."""
    path = skipped_path(out)
    with ExitStack() as stack:
        listed = skipped
        if part is not None and out.is_dir() and (skipped or path.exists()):
            busy = f"Waiting for another job that is writing {path}."
            stack.enter_context(exclusive(out / ".skipped.lock", busy, wait=True))
            others = (item for item in read_skipped(out) if item.image not in part)
            listed = sorted([*others, *skipped], key=lambda item: item.image)
        if listed:
            write_bytes(path, b"".join(json_bytes(vars(item)) for item in listed))
        elif path.exists():
            path.unlink(missing_ok=True)
    if skipped:
        log.warning("%d skipped; the reasons are in %s", len(skipped), path)


def log_skipped(item: Skipped) -> None:
    extra = {"event": "skipped", "fields": vars(item)}
    log.warning("Skipped %s: %s.", item.image, item.reason, extra=extra)
