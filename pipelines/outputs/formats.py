"""Choosing the format of a job's output, and what every kind of output can do."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.jobs.skipped import Skipped
from pipelines.outputs.layouts import Layout, Line

FORMATS = ("jsonl", "coco", "csv", "tsv", "txt")
_FORMAT_OF_SUFFIX = {".json": "coco", ".csv": "csv", ".tsv": "tsv"}
_OTHER_SUFFIXES = (
    *(".txt", ".md", ".html", ".xml", ".yaml", ".yml", ".xls", ".xlsx", ".ods"),
    *(".parquet", ".arrow", ".pkl", ".db", ".sqlite", ".gz", ".zip", ".zst"),
)
"""A file with one of these would not be taken for JSON Lines."""


def choose_format(format: str | None, out: Path | None) -> str:
    suffix = out.suffix.lower() if out else ""
    if format is None and suffix in _OTHER_SUFFIXES:
        raise InputError(
            f"No format goes by the suffix of {out}. End the name in .jsonl, .json, .csv or .tsv, "
            f"or choose with --format: {', '.join(FORMATS)} (a text file for each photo)."
        )
    format = format or _FORMAT_OF_SUFFIX.get(suffix, "jsonl")
    if format not in FORMATS:
        raise InputError(f"--format is one of {', '.join(FORMATS)}, not {format!r}.")
    if format == "txt" and out is not None and out.is_file():
        raise InputError(f"--format txt writes a file per image, but {out} is not a folder.")
    if out is not None and out.exists() and not (out.is_file() or out.is_dir()):
        raise InputError(f"{out} is not a regular file. Leave --out out, and redirect instead.")
    return format


class Output(ABC):
    def pending(self, keys: Sequence[str]) -> tuple[Sequence[str], list[Skipped]]:
        """Return the keys that still need a caption, and those that cannot be given one here."""
        return keys, []

    @abstractmethod
    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        """Store each batch as it comes."""


class StandardOutput(Output):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        rows = (self._layout.row(line) for batch in batches for line in batch)
        for text in self._layout.join(row.text for row in rows):
            sys.stdout.write(text)
            sys.stdout.flush()
