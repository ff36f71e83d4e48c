"""The list of inputs that a job passed over, each with its reason."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from extract.store.files import json_bytes, write_bytes

log = logging.getLogger(__name__)

SKIPPED_NAME = "skipped.jsonl"


@dataclass(frozen=True)
class Skipped:
    image: str
    reason: str


def skipped_path(out: Path) -> Path:
    """`skipped.jsonl` inside an output folder, or `FILE.skipped.jsonl` beside an output file."""
    return out / SKIPPED_NAME if out.is_dir() else out.with_name(f"{out.name}.{SKIPPED_NAME}")


def write_skipped(out: Path, skipped: Iterable[Skipped]) -> None:
    """Replace the list that belongs to `out`; with nothing skipped, remove it."""
    path = skipped_path(out)
    lines = [json_bytes({"image": item.image, "reason": item.reason}) for item in skipped]
    if lines:
        write_bytes(path, b"".join(lines))
        log.warning("%d skipped; the reasons are in %s", len(lines), path)
    elif path.exists():
        path.unlink(missing_ok=True)
