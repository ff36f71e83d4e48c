"""Joining the outputs of `caption-images --shard`: the work of `caption-merge`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain, pairwise
from operator import eq
from pathlib import Path
from typing import Any

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.jobs.job_array import JobPart
from multiview_core.jobs.skipped import Skipped, read_skipped, write_skipped
from pipelines.outputs.caption_file import CaptionFile, read_rows
from pipelines.outputs.formats import choose_format
from pipelines.outputs.journal import EDITED, Journal, read_notes
from pipelines.outputs.layouts import Line, layout_for

log = logging.getLogger(__name__)


def merge_captions(
    parts: Sequence[Path], out: Path, format: str | None = None, overwrite: bool = False
) -> list[Skipped]:
    """Write what one job would have, which that job can then resume. Returns the skipped."""
    format = choose_format(format, out)
    listed = (sorted(part.glob("[!.]*")) if part.is_dir() else [part] for part in parts)
    # A folder, or a pattern such as part-*, holds the parts' lists of skipped images too.
    parts = [part for part in chain(*listed) if not part.name.endswith(".skipped.jsonl")]
    notes = {part: _finished_notes(part) for part in parts}
    if out.resolve() in map(Path.resolve, parts):
        raise InputError(f"{out} is one of the parts. Choose another --out.")
    settings = _common_settings(notes) | {"format": format, "shard": None}
    _check_inputs(notes)
    keys = {line["image"] for part in parts for line in _lines_of(part, notes[part])}
    skipped = [item for part in parts for item in read_skipped(part) if item.image not in keys]
    with ExitStack() as stack:
        output = CaptionFile(out, settings, overwrite, stack)
        output.may_be_empty = True
        output.drop(keys | {item.image for item in skipped})  # a part may have been redone
        output.write(_unwritten(output, _lines_of(part, notes[part])) for part in parts)
        total = len(output.journal.current)
    write_skipped(out, skipped)
    log.info("%s has the %s captions of %d parts.", out, f"{total:,}", len(parts))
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
    return notes


def _lines_of(part: Path, notes: dict[str, Any]) -> list[Line]:
    """Return a part's lines, with what people have corrected or added in it."""
    journal, lines = Journal(part), {}
    if not journal.path.exists():
        raise InputError(f"{journal.path} is missing. Run the job of {part} again.")
    for row, key, is_ours in read_rows(part, layout_for(notes["settings"]), journal):
        line = journal[key] if key is not None else {"image": row.image}
        if not is_ours:
            line |= {"caption": ""} | row.fields | {EDITED: True}
        if line["image"]:
            lines[line["image"]] = line
    if missing := journal.current.keys() - lines.keys():
        raise InputError(
            f"{part} was finished with {len(journal.current):,} captions, and has lost "
            f"{len(missing):,}. Run its job again, and it will fill them in."
        )
    return list(lines.values())


def _unwritten(output: CaptionFile, lines: list[Line]) -> list[Line]:
    pending = set(output.pending([line["image"] for line in lines])[0])
    return [line for line in lines if line["image"] in pending]


def _check_inputs(notes: dict[Path, dict[str, Any]]) -> None:
    """Refuse parts that were made from different sets of images."""
    known = {part: own["inputs"] for part, own in notes.items() if own.get("inputs")}
    for (part, ours), (other, theirs) in pairwise(known.items()):
        all_differ = len(ours["sample"]) > 1 and not any(map(eq, ours["sample"], theirs["sample"]))
        if ours["keys"] != theirs["keys"] or all_differ:
            raise InputError(
                f"{part} and {other} are parts of different inputs. If photos were added or "
                "removed between their jobs, run all the parts again: each keeps what it has done."
            )


def _common_settings(notes: dict[Path, dict[str, Any]]) -> dict[str, Any]:
    if not notes:
        raise InputError("Name the parts to merge.")
    all_settings = {part: own["settings"] for part, own in notes.items()}
    (first, settings), *others = all_settings.items()
    for part, own in others:
        if changed := [k for k in settings | own if own.get(k) != settings.get(k) and k != "shard"]:
            raise InputError(f"{part} and {first} have other settings ({', '.join(changed)}).")
    found = {JobPart.parse(own["shard"]) for own in all_settings.values()}
    count, *other_counts = sorted({part.count for part in found})
    if other_counts:
        raise InputError(f"These parts are of splits into {count} and into {other_counts[0]}.")
    if len(found) < count:
        missing = (JobPart(n, count).name for n in range(count) if JobPart(n, count) not in found)
        raise InputError(f"The output of --shard {show_keys(missing)} is not among the parts.")
    return settings
