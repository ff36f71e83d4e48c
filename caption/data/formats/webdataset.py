"""WebDataset shards: `KEY.txt` and `KEY.json` beside `KEY.jpg` in a tar."""

import logging
from pathlib import Path
from typing import Any

from caption.data.formats.columns import ReadOptions, caption_columns
from caption.data.formats.records import CaptionRecord, NotCaptionsError, ParsedFile, TextFile
from caption.data.formats.sidecars import by_stem, pair_sidecars, sidecar_captions
from caption.data.formats.split_names import parse_split
from caption.data.formats.values import captions_in, values_at
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.lists import listed_paths
from multiview_core.files.tars import Member, UnreadableMember, is_tar_name, read_contents
from multiview_core.files.text import decode_text, parse_json

log = logging.getLogger(__name__)

MAX_MEMBER_BYTES = 16 << 20


def read_tar(path: Path, options: ReadOptions, key: str) -> ParsedFile:
    """Read a shard, naming each image `key/MEMBER` as it is keyed when the tar gives IMAGES."""
    contents = read_contents(path)
    if contents.problem and not contents.members:
        raise NotCaptionsError(f"{path}: {contents.problem}.")
    shard, records, faults = _Shard(path, contents.members, options), [], []
    for image in filter(is_image_name, contents.members):
        try:
            captions, split = shard.sample(image)
        except InputError as error:  # one damaged sample must not cost the rest
            faults.append(str(error))
        else:
            records.append(
                CaptionRecord(f"{key}/{image}", captions, parse_split(split, f"{path}, {image}"))
            )
    if not any(record.captions for record in records):
        column = options.caption_column
        wanted = f"field {column!r} in a KEY.json" if column else "KEY.txt"
        cause = faults[0] if faults else f"Its members are {show_keys(contents.members)}."
        raise NotCaptionsError(f"{path} holds no captions: no {wanted} beside a KEY.jpg. {cause}")
    if contents.problem:
        log.warning("%s: %s.", path, contents.problem)
    if faults:
        log.warning("Captions that cannot be read, left out: %d. %s", len(faults), faults[0])
    return ParsedFile(path, records)


def read_tar_list(file: TextFile) -> ParsedFile | None:
    """Read the shards that a list file names."""
    head = (line.strip().strip('"') for line in file.lines[:10])
    names = [line for line in head if line and not line.startswith("#")]
    if not names or not all(map(is_tar_name, names)):
        return None
    records = []
    for key, path in listed_paths(file.path, file.text):
        try:
            records += read_tar(Path(path), file.options, key).records
        except NotCaptionsError as error:
            log.warning("Left out: %s", error)
    if not records:
        raise NotCaptionsError(f"None of the tars that {file.path} names holds captions.")
    return ParsedFile(file.path, records)


def _sample_key(name: str) -> str:
    """WebDataset groups files by their names up to the first dot."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


class _Shard:
    def __init__(self, path: Path, members: dict[str, Member], options: ReadOptions) -> None:
        self._path, self._members, self._options = path, members, options
        self._texts = self._pair(".txt", options.caption_column)
        self._jsons = self._pair(".json")

    def sample(self, image: str) -> tuple[tuple[str, ...], Any]:
        """Return an image's captions, and the split that its JSON gives."""
        record = self._record(image)
        fields = caption_columns(tuple(record), self._options.caption_column)
        values = [value for field in fields for value in values_at(record, field)]
        if image not in self._texts:
            return captions_in(values, f"{self._path}, {image}"), record.get("split")
        text = self._read(self._texts[image])
        # img2dataset writes one caption, which may span lines, into both files.
        whole = [text.split()] == [str(value).split() for value in values]
        return sidecar_captions(text, whole), record.get("split")

    def _pair(self, suffix: str, part: str | None = None) -> dict[str, str]:
        """Pair each image with its sidecar, or else its sample's, such as `KEY.caption.txt`."""
        pairs = {} if part else pair_sidecars(self._members, suffix)
        samples: dict[str, dict[str, str]] = {}
        for stem, file in by_stem(self._members.keys() - pairs.values(), suffix).items():
            key = _sample_key(stem)
            samples.setdefault(key, {})[stem[len(key) + 1 :]] = file
        for image in filter(is_image_name, self._members.keys() - pairs.keys()):
            files = samples.get(_sample_key(image), {})
            names = caption_columns(tuple(sorted(files)), part)
            if name := next(filter(None, map(files.get, names if part else ["", *names])), None):
                pairs[image] = name
        return pairs

    def _record(self, image: str) -> dict[str, Any]:
        if (name := self._jsons.get(image)) is None:
            return {}
        try:
            record = parse_json(self._read(name) or "{}", f"{self._path}, {name}")
        except InputError as error:
            if image not in self._texts:
                raise
            log.warning("%s Using the caption in its .txt.", error)
            return {}
        return record if isinstance(record, dict) else {}

    def _read(self, name: str) -> str:
        origin, member = f"{self._path}, {name}", self._members[name]
        if member.size > MAX_MEMBER_BYTES:
            raise InputError(f"{origin} is above the limit of {MAX_MEMBER_BYTES >> 20} MiB.")
        try:
            with self._path.open("rb") as tar:
                return decode_text(member.read(tar), origin, self._options.encoding)
        except UnreadableMember as error:
            raise InputError(f"{origin}: {error}.") from error
