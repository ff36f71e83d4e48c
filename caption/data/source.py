"""What every reader returns: one file's entries, before they are joined by image."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from multiview_core.errors import InputError

MAX_CAPTION_CHARACTERS = 20_000


class NotCaptionsError(InputError):
    """The file is sound but holds something else. Inside a folder it is passed over."""


class Entry(NamedTuple):
    name: str
    captions: tuple[str, ...] = ()
    split: str | None = None
    id: int | str | None = None


@dataclass(slots=True)
class Source:
    path: Path
    entries: list[Entry]
    is_split_list: bool = False
    is_token_file: bool = False
    named_split: str | None = None  # what the name of the file, or of its folder, suggests
