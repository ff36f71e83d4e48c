"""What a reader of captions takes and returns, and the reading of rows that have named fields."""

import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from caption.data.formats import columns
from caption.data.formats.columns import ReadOptions, Record
from caption.data.formats.split_names import parse_split
from caption.data.formats.values import captions_in, identifier, paths_in, values_at
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.files.text import parse_json

log = logging.getLogger(__name__)

MAX_CAPTION_CHARACTERS = 20_000

Rows = Iterable[tuple[str, Record]]  # each after the place that an error should name

# JSON is recognized after a comment or a Markdown fence too, so that the error names that line.
_JSON_START = re.compile(r"\s*(?:(?://|#|```).*\n\s*)*+(\{|\[\s*([\[\]{\"]|\Z))")
_TOKEN = r"[/|]?(?:start|end|[bes]os|s|pad|cls|sep|(?:start|end)_?of_?\w+)\|?"
_MARKER = re.compile(rf"<{_TOKEN}>|\[{_TOKEN}\]|\b(?:start|end)seq\b", re.IGNORECASE)


class NotCaptionsError(InputError):
    """The file is sound but holds something else. Inside a folder it is passed over."""


@dataclass(frozen=True)
class TextFile:
    """A file of unknown format, with the options for reading it."""

    path: Path
    text: str
    options: ReadOptions

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def json(self) -> Any:
        """The parsed document, or None if the text does not start as JSON does."""
        return parse_json(self.text, str(self.path)) if _JSON_START.match(self.text) else None


class CaptionRecord(NamedTuple):
    """What one row, object or sidecar says about one image."""

    name: str
    captions: tuple[str, ...] = ()
    split: str | None = None
    id: int | str | None = None
    fields: Record | None = None  # all that its row holds

    def renamed(self, name: str) -> "CaptionRecord":
        return self._replace(name=name, id=None if self.id == self.name else self.id)


@dataclass(slots=True)
class ParsedFile:
    """The records of one file, before they are joined by image."""

    path: Path
    records: list[CaptionRecord]
    kind: Literal["captions", "tokens", "split list", "image list"] = "captions"
    columns: str = ""  # which were read, for the log
    named_split: str | None = None  # what the name of the file, or of its folder, suggests


def read_records(path: Path, options: ReadOptions, rows: Rows, has_ids: bool = True) -> ParsedFile:
    """Read the rows of a table, or the objects of a JSON file, whose ids keep their types."""
    rows = list(rows)
    image_columns = columns.image_columns([row for _, row in rows], options)
    records, unusable, flagged, used = [], [], [], set()
    for where, row in rows:
        texts = columns.caption_columns(tuple(row), options.caption_column)
        values = [value for column in texts for value in values_at(row, column)]
        images = columns.images_at(row, image_columns, where)
        if not (images and (values or columns.has_only_splits(row))):
            unusable.append(where.removeprefix(f"{path}, "))
            continue
        used.update(texts)
        values = [value for value in values if value != ""] if len(texts) > 1 else values
        captions = captions_in(values[0] if len(values) == 1 else values, where)
        if row.get("is_rejected") is True or row.get("is_precanned") is True:  # as in VizWiz
            flagged.append(where)
            captions = ()
        split = parse_split(next(iter(values_at(row, "split")), None), where)
        id = row.get("cocoid", row.get("image_id")) if has_ids else None
        for image in images:
            own_id = image if id in (None, "") else identifier(id, where)
            records.append(CaptionRecord(str(image), captions, split, own_id, row))
    if rows and not records:
        raise no_columns(path, options, rows[0][1])
    warn_of(f"{path}: rows without an image or a caption, left out", unusable)
    warn_of("Captions marked is_rejected or is_precanned, left out", flagged)
    if not used:
        return ParsedFile(path, records, "split list" if records else "captions")
    choice = f"images from {image_columns[0]!r}, captions from {show_keys(sorted(used))}"
    return ParsedFile(path, records, columns=choice)


def no_columns(path: Path, options: ReadOptions, row: Record) -> NotCaptionsError:
    """Say that a file's columns were not found, and which values of the flags would reach them."""
    listed = ", ".join(repr(name[:60]) for name in paths_in(row)[:30])
    flags = {"--image-column": options.image_column, "--caption-column": options.caption_column}
    for flag, name in flags.items():
        if name and not values_at(row, name):
            return NotCaptionsError(f"{path} has no column {name!r} ({flag}), only {listed}.")
    return NotCaptionsError(
        f"Cannot tell the image and caption columns of {path} among {listed}. "
        "Name them with --image-column and --caption-column. If that is no header, add one."
    )


def refuse_markers(captions: Iterable[str], origin: object) -> None:
    """Refuse captions that nearly all keep another model's markers, which would count as words."""
    sample = [_MARKER.findall(text) for text in islice(captions, 1000)]
    if len(marked := [found for found in sample if found]) > 0.9 * len(sample):
        raise InputError(
            f"The captions in {origin} keep markers such as {show_keys(marked[0])}, which would "
            "count as words. Remove them."
        )


def warn_of(what: str, items: Collection[object]) -> None:
    """Log how many `items` there are, and the first few, if there are any."""
    if items:
        log.warning("%s: %d (%s)", what, len(items), show_keys(dict.fromkeys(items)))
