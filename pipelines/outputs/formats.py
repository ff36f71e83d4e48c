"""Where captions go: JSON Lines, COCO results or CSV, in a file or on standard output."""

import csv
import io
import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from extract.store.record import SourceFile
from multiview_core.errors import InputError
from multiview_core.files.atomic import json_bytes
from multiview_core.files.keys import controls_as_symbols
from multiview_core.jobs.skipped import Skipped
from pipelines.outputs.journal import SOURCE, Journal, Line

log = logging.getLogger(__name__)

FORMATS = ("jsonl", "coco", "csv", "txt")


def choose_format(format: str | None, out: Path | None) -> str:
    suffix = out.suffix.lower() if out else ""
    if format is None and suffix in (".txt", ".tsv"):
        log.warning("%s will hold JSON Lines. --format chooses another format.", out)
    format = format or {".json": "coco", ".csv": "csv"}.get(suffix, "jsonl")
    if format not in FORMATS:
        raise InputError(f"--format is one of {', '.join(FORMATS)}, not {format!r}.")
    if format == "txt" and out is not None and out.is_file():
        raise InputError(f"--format txt writes a file per image, but {out} is not a folder.")
    if out is not None and out.exists() and not (out.is_file() or out.is_dir()):
        raise InputError(f"{out} is not a regular file. Leave --out out, and redirect instead.")
    return format


def _jsonl(lines: Iterable[Line]) -> Iterator[bytes]:
    return map(json_bytes, lines)


def _coco(lines: Iterable[Line]) -> Iterator[bytes]:
    separator = b"[\n"
    for line in lines:
        result = {"image_id": line.get("image_id", line["image"]), "caption": line["caption"]}
        yield separator + json_bytes(result).rstrip()
        separator = b",\n"
    yield b"[]\n" if separator == b"[\n" else b"\n]\n"


def _csv(lines: Iterable[Line]) -> Iterator[bytes]:
    def row(*cells: object) -> bytes:
        text = io.StringIO()
        # A spreadsheet would run text that starts like a formula.
        csv.writer(text).writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell
            for cell in cells
        )
        return text.getvalue().encode("utf-8", "backslashreplace")

    first = list(islice(lines := iter(lines), 1))
    columns = ["caption", "score", *("match" for line in first if "match" in line)]
    yield row("image", *columns)
    for line in chain(first, lines):
        yield row(controls_as_symbols(line["image"]), *(line[name] for name in columns))


_RENDERERS: dict[str, Callable[[Iterable[Line]], Iterator[bytes]]] = {
    "jsonl": _jsonl,
    "coco": _coco,
    "csv": _csv,
}


class Output(ABC):
    def pending(self, keys: Sequence[str]) -> tuple[Sequence[str], list[Skipped]]:
        """Return the keys that still need a caption, and those that cannot be given one here."""
        return keys, []

    @abstractmethod
    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        """Store each batch as it comes."""


class StandardOutput(Output):
    def __init__(self, format: str) -> None:
        self._render = _RENDERERS[format]

    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        lines = (line for batch in batches for line in batch)
        for content in self._render({k: it[k] for k in it if k != SOURCE} for it in lines):
            sys.stdout.write(content.decode())
            sys.stdout.flush()


@dataclass(frozen=True)
class FileOutput(Output):
    format: str
    journal: Journal
    inputs: object = None
    """For a part of a job array, this identifies the images of the whole array."""
    may_be_empty: bool = False
    """Otherwise a job without a single caption leaves no file."""
    note: Callable[[Iterable[SourceFile]], None] = lambda sources: None
    """This is told of the photos whose lines have been written."""

    def pending(self, keys: Sequence[str]) -> tuple[Sequence[str], list[Skipped]]:
        return [key for key in keys if key not in self.journal.done], []

    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        for batch in batches:
            sources = [line.pop(SOURCE) for line in batch if SOURCE in line]
            self.journal.append(batch)
            self.note(sources)
        if self.journal.is_needed or self.may_be_empty:
            self.journal.finish(_RENDERERS[self.format], self.inputs)
