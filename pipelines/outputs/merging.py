"""Joining the outputs of `caption-images --shard`: the work of `caption-merge`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice, pairwise
from operator import eq
from pathlib import Path
from typing import Any

from caption.data.results import read_results
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.jobs.job_array import JobPart
from multiview_core.jobs.skipped import Skipped, read_skipped, write_skipped
from pipelines.outputs.formats import FileOutput, choose_format
from pipelines.outputs.journal import Journal, Line, journal_path, read_lines, read_notes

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
    _check_inputs(notes)
    journals = {part: journal_path(part, its["settings"]["format"]) for part, its in notes.items()}
    keys = {key for part in parts for key in _whole_keys(part, journals[part], notes[part])}
    skipped = [item for part in parts for item in read_skipped(part) if item.image not in keys]
    with ExitStack() as stack:
        journal, unwritten = Journal(out, settings, overwrite, stack), set(keys)
        if journal.lost_rows and len(read_results(out)) > len(keys):
            raise journal.refusal(f"has rows that would be lost, as {journal.path} is gone or cut")
        journal.drop(keys | {item.image for item in skipped})  # a part may have been redone
        total = len(journal.done) + len(keys)

        def each_once() -> Iterator[Line]:
            for line in chain.from_iterable(map(read_lines, journals.values())):
                if line["image"] in unwritten:
                    unwritten.remove(line["image"])
                    yield line

        lines = each_once()
        output = FileOutput(format, journal, may_be_empty=True)
        output.write(iter(lambda: list(islice(lines, 1000)), []))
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


def _whole_keys(part: Path, journal: Path, notes: dict[str, Any]) -> list[str]:
    if not journal.exists():
        raise InputError(f"{journal} is missing. Run the job of {part} again.")
    keys = [line["image"] for line in read_lines(journal)]
    if len(keys) < notes.get("rows", 0):
        raise InputError(
            f"{journal} was finished with {notes['rows']:,} captions, and now has {len(keys):,}. "
            f"Run the job of {part} again, and it will fill them in."
        )
    return keys


def _check_inputs(notes: dict[Path, dict[str, Any]]) -> None:
    """A photo may be replaced between two parts' jobs, but not all of those that were sampled."""
    known = {part: its["inputs"] for part, its in notes.items() if its.get("inputs")}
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
    all_settings = {part: its["settings"] for part, its in notes.items()}
    (first, settings), *others = all_settings.items()
    for part, its in others:
        if changed := [k for k in settings if its.get(k) != settings[k] and k != "shard"]:
            raise InputError(f"{part} and {first} have other settings ({', '.join(changed)}).")
    found = {JobPart.parse(its["shard"]) for its in all_settings.values()}
    count, *other_counts = sorted({part.count for part in found})
    if other_counts:
        raise InputError(f"These parts are of splits into {count} and into {other_counts[0]}.")
    if len(found) < count:
        missing = (JobPart(n, count).name for n in range(count) if JobPart(n, count) not in found)
        raise InputError(f"The output of --shard {show_keys(missing)} is not among the parts.")
    return settings
