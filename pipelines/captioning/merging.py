"""Joining the outputs of `caption-images --shard`: the work of `caption-merge`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.jobs.job_array import JobPart
from multiview_core.jobs.skipped import Skipped, read_skipped, write_skipped
from pipelines.captioning.journal import Journal, Line, journal_path, read_lines, read_notes
from pipelines.captioning.outputs import FileOutput, choose_format

log = logging.getLogger(__name__)


def merge_captions(
    parts: Sequence[Path], out: Path, format: str | None = None, overwrite: bool = False
) -> list[Skipped]:
    """Write what one job would have, which that job can then resume. Returns the skipped."""
    format = choose_format(format, out)
    parts = [
        it for part in parts for it in (sorted(part.glob("[!.]*")) if part.is_dir() else [part])
    ]
    # A folder, or a pattern such as part-*, holds the parts' lists of skipped images too.
    parts = [part for part in parts if not part.name.endswith(".skipped.jsonl")]
    notes = {part: _finished_notes(part) for part in parts}
    if out.resolve() in map(Path.resolve, parts):
        raise InputError(f"{out} is one of the parts. Choose another --out.")
    settings = _common_settings(notes) | {"format": format, "shard": None}
    with ExitStack() as stack:
        journal = Journal(out, settings, overwrite, stack)
        seen = set(journal.done)

        def new_lines() -> Iterator[Line]:
            for part, its in notes.items():
                if not (path := journal_path(part, its["format"])).exists():
                    raise InputError(f"{path} is missing. Run the job of {part} again.")
                for line in read_lines(path):
                    if line["image"] not in seen:
                        seen.add(line["image"])
                        yield line

        lines = new_lines()
        output = FileOutput(format, journal, lambda key: None, whole=False, may_be_empty=True)
        output.write(iter(lambda: list(islice(lines, 1000)), []))
    skipped = [item for part in parts for item in read_skipped(part) if item.image not in seen]
    write_skipped(out, skipped)
    log.info("%s has the %s captions of %d parts.", out, f"{len(seen):,}", len(parts))
    return skipped


def _finished_notes(part: Path) -> dict[str, Any]:
    if not part.is_file():
        raise InputError(f"{part} does not exist. Has its job finished?")
    notes = read_notes(part)
    if not (notes.get("settings") or {}).get("shard"):
        raise InputError(
            f"Nothing shows that caption-images --shard wrote {part}. A part needs the hidden "
            f".{part.name}.* files that were written beside it."
        )
    if not notes.get("finished"):
        raise InputError(f"{part} is unfinished. Run its job again, and it will go on.")
    return notes["settings"]


def _common_settings(notes: dict[Path, dict[str, Any]]) -> dict[str, Any]:
    if not notes:
        raise InputError("Name the parts to merge.")
    (first, settings), *others = notes.items()
    for part, its in others:
        if changed := [k for k in settings if its.get(k) != settings[k] and k != "shard"]:
            raise InputError(f"{part} and {first} have other settings ({', '.join(changed)}).")
    found = {JobPart.parse(its["shard"]) for its in notes.values()}
    count, *other_counts = sorted({part.count for part in found})
    if other_counts:
        raise InputError(f"These parts are of splits into {count} and into {other_counts[0]}.")
    if missing := [JobPart(n, count).name for n in range(count) if JobPart(n, count) not in found]:
        raise InputError(f"The output of --shard {show_keys(missing)} is not among the parts.")
    return settings
