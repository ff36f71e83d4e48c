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
from caption.data.formats.values import identifier, paths_in, values_at
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.files.text import parse_json, read_text

log = logging.getLogger(__name__)

MAX_CAPTION_CHARACTERS = 20_000
SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "dev", "valid", "validation", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Numbered = Iterable[tuple[int, Any]]

# JSON is recognized after a comment or a Markdown fence too, so that the error names that line.
_JSON_START = re.compile(r"\s*(?:(?://|#|```).*\n\s*)*+(\{|\[\s*([\[\]{\"]|\Z))")
_MARKUP = re.compile(r"\s*<[?!]?[A-Za-z][^<>]*>\s*<")
_TOKEN = r"[/|]?(?:start|end|[bes]os|s|pad|cls|sep|(?:start|end)_?of_?\w+)\|?"
_MARKER = re.compile(rf"<{_TOKEN}>|\[{_TOKEN}\]|\b(?:start|end)seq\b", re.IGNORECASE)


class NotCaptionsError(InputError):
    """The file is sound but holds something else. Inside a folder it is passed over."""


class CaptionedImage(NamedTuple):
    """What one record says about an image or, once they are joined, what all the files say."""

    name: str  # as the caption file names it
    id: int | str  # COCO's id with its type kept, else the name
    captions: tuple[str, ...] = ()  # untokenized; none in a mere list of images
    split: str | None = None  # "train", "val" or "test", where the files say
    fields: Record | None = None  # all that its row holds, until it is joined

    def renamed(self, name: str) -> "CaptionedImage":
        return self._replace(name=name, id=name if self.id == self.name else self.id)


@dataclass(slots=True)
class ParsedFile:
    """The records of one file, before they are joined by image."""

    path: Path
    records: list[CaptionedImage]
    kind: Literal["captions", "tokens", "split list", "image list"] = "captions"
    columns: str = ""  # which were read, for the log
    named_split: str | None = None  # what the name of the file, or of its folder, suggests


@dataclass(frozen=True)
class CaptionFile:
    """A file of unknown format, as each reader gets it. Its content is read at first use."""

    path: Path
    options: ReadOptions
    key: str = ""  # of a shard, whose images are named `key/MEMBER`

    @cached_property
    def text(self) -> str:
        if not (text := read_text(self.path, self.options.encoding)) or text.isspace():
            raise NotCaptionsError(f"{self.path} is empty.")
        if _MARKUP.match(text):
            raise NotCaptionsError(f"{self.path} is XML or HTML. Export it as CSV or JSON.")
        return text

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def json(self) -> Any:
        """The parsed document, or None if the text does not start as JSON does."""
        return parse_json(self.text, str(self.path)) if _JSON_START.match(self.text) else None

    def read_records(self, unit: str, numbered: Numbered, has_ids: bool = True) -> ParsedFile:
        """Read a table's rows or JSON's objects. An error names the `unit` and its number."""
        path, options = self.path, self.options
        has_ids &= not options.as_results
        rows = {f"{unit} {number}": row for number, row in numbered}
        if place := next((place for place in rows if not isinstance(rows[place], dict)), None):
            raise InputError(f"{path}, {place} is not a JSON object but {rows[place]!r:.60}.")
        image_columns = columns.image_columns(list(rows.values()), options)
        records, unusable, flagged, used = [], [], [], set()
        for place, row in rows.items():
            where = f"{path}, {place}"
            images = columns.images_at(row, image_columns, where)
            captions = columns.captions_of(row, options.caption_column, where)
            if not (images and (captions or columns.has_only_splits(row))):
                if options.as_results and captions != ("",):
                    raise InputError(f"{where} needs an image and a caption, but has {row!r:.80}.")
                unusable.append(place)
                continue
            used.update(columns.caption_columns(tuple(row), options.caption_column))
            if row.get("is_rejected") is True or row.get("is_precanned") is True:  # as in VizWiz
                flagged += images
                captions = ()
            id = row.get("cocoid", row.get("image_id")) if has_ids else None
            split = split_of(row, where)
            for image in images:
                own_id = image if id in (None, "") else identifier(id, where)
                records.append(CaptionedImage(str(image), own_id, captions, split, row))
        if rows and not records:
            raise self.no_columns(next(iter(rows.values())))
        self.warn("rows without an image or a caption, left out", unusable)
        self.warn("captions marked is_rejected or is_precanned, left out", flagged)
        if not used:
            return ParsedFile(path, records, "split list" if records else "captions")
        choice = f"images from {image_columns[0]!r}, captions from {show_keys(sorted(used))}"
        return ParsedFile(path, records, columns=choice)

    def no_columns(self, row: Record) -> NotCaptionsError:
        """Say that the columns were not found, and which values of the flags would reach them."""
        listed = ", ".join(repr(name[:60]) for name in paths_in(row)[:30])
        for name in (self.options.image_column, self.options.caption_column):
            if name and not values_at(row, name):
                return NotCaptionsError(f"{self.path} has no column {name!r}, only {listed}.")
        return NotCaptionsError(
            f"Cannot tell the image and caption columns of {self.path} among {listed}. "
            "Name them with --image-column and --caption-column. If that is no header, add one."
        )

    def warn(self, what: str, items: Collection[object]) -> None:
        warn_of(f"{self.path}: {what}", items)


def split_named(name: object, where: str = "--split") -> str:
    if (split := SPLITS.get(str(name).strip().lower())) is None:
        raise InputError(f"{where}: {name!r:.60} is no split. Use train, val or test.")
    return split


def split_of(record: object, where: str) -> str | None:
    """Return the split in a record's `split` field, if it has one."""
    name = next(iter(values_at(record, "split")), None)
    return None if name in (None, "") else split_named(name, where)


def split_in_name(file_name: str) -> str | None:
    """Find the one split in a name such as `captions_val2014` or `Flickr_8k.devImages`."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", file_name))
    splits = {SPLITS.get(word.removesuffix("images").removesuffix("set")) for word in words}
    splits.discard(None)
    return splits.pop() if len(splits) == 1 else None


def refuse_markers(records: Iterable[CaptionedImage], origin: object) -> None:
    """Refuse captions that nearly all keep another model's markers, which would count as words."""
    captions = (text for record in records for text in record.captions)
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
