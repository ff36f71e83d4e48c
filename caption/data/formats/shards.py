"""Shards, which hold images with their captions: WebDataset's tars, and Parquet files."""

import logging
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from caption.data.formats import records
from caption.data.formats.columns import caption_columns, captions_of
from caption.data.formats.records import CaptionedImage, CaptionFile, NotCaptionsError, ParsedFile
from caption.data.formats.sidecars import by_stem, pair_sidecars, sidecar_captions
from multiview_core.errors import InputError
from multiview_core.files import parquet
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.paths import listed_paths
from multiview_core.files.tars import is_tar, is_tar_name, read_contents
from multiview_core.files.text import decode_text, parse_json

log = logging.getLogger(__name__)

MAX_MEMBER_BYTES = 16 << 20
CHECKSUM = "\0checksum"
"""This field is added to each row of a Parquet file that embeds an image."""


def read_parquet(file: CaptionFile) -> ParsedFile | None:
    """Read a table. An embedded image is named `key/NAME`, as it is when the file gives IMAGES."""
    if not parquet.is_parquet_name(file.path):
        return None
    try:
        with parquet.open_parquet(file.path) as table:
            heavy = parquet.image_columns(table)
            light = [name for name in table.schema_arrow.names if name not in heavy]
            rows = table.read(light).to_pylist()
            if heavy and file.options.image_column in (None, heavy[0]):
                file = replace(file, options=replace(file.options, image_column=heavy[0]))
                for row, (name, image) in zip(rows, parquet.embedded_images(table), strict=False):
                    row |= {heavy[0]: f"{file.key}/{name}", CHECKSUM: image.size and image.checksum}
    except InputError as error:
        raise NotCaptionsError(str(error)) from error
    return file.read_records("row", enumerate(rows, 1))


def read_tar(file: CaptionFile) -> ParsedFile | None:
    """Read the `KEY.txt` or `KEY.json` beside each `KEY.jpg`, which is named `key/KEY.jpg`."""
    if not is_tar(path := file.path):
        return None
    members, problem = read_contents(path)
    column = file.options.caption_column
    texts, jsons = _pair(members.keys(), ".txt", column), _pair(members.keys(), ".json")

    def read(name: str) -> str:
        if members[name].size > MAX_MEMBER_BYTES:
            raise InputError(f"{name} is above the limit of {MAX_MEMBER_BYTES >> 20} MiB.")
        with path.open("rb") as tar:
            return decode_text(members[name].read(tar), name, file.options.encoding)

    found, faults = [], [f"{problem}."] if problem else []
    for image in filter(is_image_name, members):
        try:
            fields = parse_json(read(jsons[image]) or "{}", jsons[image]) if image in jsons else {}
            fields = fields if isinstance(fields, dict) else {}
            if image in texts:
                # img2dataset writes one caption, which may span lines, into both files.
                text = read(texts[image])
                whole = text.split() in (str(value).split() for value in fields.values())
                captions = sidecar_captions(text, whole)
            else:
                captions = captions_of(fields, column, image)
        except InputError as error:  # one sample must not cost the rest
            faults.append(f"{image}: {error}")
        else:
            name, split = f"{file.key}/{image}", records.split_of(fields, f"{path}, {image}")
            found.append(CaptionedImage(name, name, captions, split))
    if not any(record.captions for record in found):
        wanted = f"field {column!r} in a KEY.json" if column else "KEY.txt beside a KEY.jpg"
        cause = faults[0] if faults else f"it has no {wanted}, only {show_keys(members)}."
        raise NotCaptionsError(f"{path} holds no captions: {cause}")
    if faults:
        log.warning("%s: damaged parts, left out: %d (%s)", path, len(faults), " ".join(faults[:3]))
    return ParsedFile(path, found)


def read_tar_list(file: CaptionFile) -> ParsedFile | None:
    """Read the shards that a list file names."""
    head = (line.strip().strip('"') for line in file.lines[:10])
    names = [line for line in head if line and not line.startswith("#")]
    if not names or not all(map(is_tar_name, names)):
        return None
    found = []
    for key, path in listed_paths(file.path, file.text):
        try:
            if parsed := read_tar(CaptionFile(Path(path), file.options, key)):
                found += parsed.records
        except NotCaptionsError as error:
            log.warning("Left out: %s", error)
    return ParsedFile(file.path, found)


def _pair(members: Set[str], suffix: str, part: str | None = None) -> dict[str, str]:
    """Pair each image with its sidecar, or else with its sample's, such as `KEY.caption.txt`."""
    pairs = {} if part else pair_sidecars(members, suffix)
    samples: dict[str, dict[str, str]] = {}
    for stem, file in by_stem(members - {*pairs.values()}, suffix).items():
        key = _sample_key(stem)
        samples.setdefault(key, {})[stem[len(key) + 1 :]] = file
    for image in filter(is_image_name, members - pairs.keys()):
        files = samples.get(_sample_key(image), {})
        names = caption_columns(tuple(sorted(files)), part)
        if name := next(filter(None, map(files.get, names if part else ["", *names])), None):
            pairs[image] = name
    return pairs


def _sample_key(name: str) -> str:
    """WebDataset groups files by their names up to the first dot."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
