"""What a reader of captions takes, and what it returns."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from caption.data.columns import Columns
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.files.text import parse_json

log = logging.getLogger(__name__)

MAX_CAPTION_CHARACTERS = 20_000

# JSON is recognized after a comment or a Markdown fence too, so that the error names that line.
_JSON_START = re.compile(r"\s*(?:(?://|#|```).*\n\s*)*+(\{|\[\s*([\[\]{\"]|\Z))")


class NotCaptionsError(InputError):
    """The file is sound but holds something else. Inside a folder it is passed over."""


@dataclass(frozen=True)
class TextFile:
    """A file of unknown format, with the columns that the user asked to read from it."""

    path: Path
    text: str
    columns: Columns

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


@dataclass(slots=True)
class ParsedFile:
    """The records of one file, before they are joined by image."""

    path: Path
    records: list[CaptionRecord]
    is_split_list: bool = False
    is_token_file: bool = False
    named_split: str | None = None  # what the name of the file, or of its folder, suggests


def warn_of(what: str, items: Collection[object]) -> None:
    """Log how many `items` there are, and the first few, if there are any."""
    if items:
        log.warning("%s: %d (%s)", what, len(items), show_keys(dict.fromkeys(items)))
