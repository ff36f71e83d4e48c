"""Captions in WebDataset shards: `KEY.txt` and `KEY.json` beside `KEY.jpg` in a tar."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from caption.data.columns import Columns, parse_split
from caption.data.json_files import captions_in
from caption.data.source import Entry, NotCaptionsError, Source
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.lists import listed_paths
from multiview_core.files.tars import Member, UnreadableMember, is_tar_name, read_contents
from multiview_core.files.text import decode_text, parse_json

log = logging.getLogger(__name__)

MAX_MEMBER_BYTES = 16 << 20


def read_tar(path: Path, columns: Columns, key: str) -> Source:
    """An image is named `key/MEMBER`, as it is keyed when the tar is given as IMAGES."""
    contents = read_contents(path)
    if contents.problem and not contents.members:
        raise NotCaptionsError(f"{path}: {contents.problem}.")
    entries, faults = [], []
    with path.open("rb") as file:
        for image in filter(is_image_name, contents.members):
            sample = _Sample(path, file.fileno(), contents.members, image)
            try:
                entries.append(sample.entry(f"{key}/{image}", columns))
            except _UnreadableError as error:
                faults.append(str(error))
    if not any(entry.captions for entry in entries):
        wanted = f"field {columns.caption!r} in a KEY.json" if columns.caption else "KEY.txt"
        cause = faults[0] if faults else f"Its members are {show_keys(contents.members)}."
        raise NotCaptionsError(f"{path} holds no captions: no {wanted} beside a KEY.jpg. {cause}")
    if contents.problem:
        log.warning("%s: %s.", path, contents.problem)
    if faults:
        log.warning("Captions that cannot be read, left out: %d. %s", len(faults), faults[0])
    return Source(path, entries)


def lists_tars(text: str) -> bool:
    lines = (line.strip().strip('"') for line in text[: 1 << 16].split("\n")[:10])
    names = [line for line in lines if line and not line.startswith("#")]
    return bool(names) and all(map(is_tar_name, names))


def read_listed_tars(listing: Path, text: str, columns: Columns) -> Source:
    entries = []
    for key, path in listed_paths(listing, text):
        try:
            entries += read_tar(Path(path), columns, key).entries
        except NotCaptionsError as error:
            log.warning("Left out: %s", error)
    if not entries:
        raise NotCaptionsError(f"None of the tars that {listing} names holds captions.")
    return Source(listing, entries)


class _UnreadableError(Exception):
    """One sample is damaged, which must not cost the rest."""


class _Sample:
    def __init__(self, tar: Path, descriptor: int, members: Mapping[str, Member], image: str):
        self._tar, self._descriptor, self._members, self._image = tar, descriptor, members, image

    def entry(self, name: str, columns: Columns) -> Entry:
        where = f"{self._tar}, {self._image}"
        try:
            text = None if columns.caption else self._text(".txt")
            record = self._record(where, needed=text is None)
            fields = ["image", *(field for field in record if field != "image")]
            layout = Columns("image", columns.caption).find(fields)
            values = [record[fields[at]] for at in layout.captions] if layout else []
            if text is None:
                captions = tuple(one for value in values for one in captions_in(value, where))
            elif [text.split()] == [str(value).split() for value in values]:
                captions = (" ".join(text.split()),)  # img2dataset's one caption
            else:
                captions = tuple(filter(str.strip, text.split("\n"))) or ("",)
        except InputError as error:
            raise _UnreadableError(str(error)) from error
        return Entry(name, captions, parse_split(record.get("split"), where))

    def _record(self, where: str, *, needed: bool) -> dict[str, Any]:
        try:
            record = parse_json(self._text(".json") or "{}", f"{where}'s .json")
        except InputError as error:
            if needed:
                raise
            log.warning("%s Using the caption in its .txt.", error)
            return {}
        return record if isinstance(record, dict) else {}

    def _text(self, suffix: str) -> str | None:
        for name in (self._image + suffix, self._image.rpartition(".")[0] + suffix):
            if (member := self._members.get(name)) is None:
                continue
            origin = f"{self._tar}, {name}"
            if member.size > MAX_MEMBER_BYTES:
                raise InputError(f"{origin} is above the limit of {MAX_MEMBER_BYTES >> 20} MiB.")
            try:
                return decode_text(member.read(self._descriptor), origin)
            except UnreadableMember as error:
                raise InputError(f"{origin}: {error}.") from error
        return None
