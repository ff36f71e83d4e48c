"""Captions in JSON: COCO, Karpathy, lists of records, JSON Lines, and maps from image to text."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

from caption.data.formats import records
from caption.data.formats.columns import caption_columns
from caption.data.formats.records import CaptionedImage, CaptionFile, NotCaptionsError, ParsedFile
from caption.data.formats.values import captions_in, identifier
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.text import parse_json

CaptionMap = Mapping[Any, Any]
"""This maps an image's key or id to its caption, or to a list of them."""

# Within one JSON document, only a comma or a closing bracket can follow an object.
_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*[^\s,\]}]")


def read_json_lines(file: CaptionFile) -> ParsedFile | None:
    if not _JSON_LINES.match(file.text):
        return None
    lines = ((number, line) for number, line in enumerate(file.lines, 1) if line.strip())
    rows = ((number, parse_json(line, f"{file.path}, line {number}")) for number, line in lines)
    return file.read_records("line", rows)


def read_coco(file: CaptionFile) -> ParsedFile | None:
    """Read COCO's JSON, in which any `annotations` refer to `images` by id."""
    if not isinstance(file.json, dict):
        return None
    annotations, listed = file.json.get("annotations"), file.json.get("images")
    if not annotations and _is_table(listed) and listed[0].keys() >= {"id", "file_name"}:
        if caption_columns(tuple(listed[0]), file.options.caption_column):
            return None
        return ParsedFile(file.path, list(_coco_images(file).values()), "image list")
    if not _is_table(annotations) or "image_id" not in annotations[0]:
        return None
    by_id = replace(file, options=replace(file.options, image_column="image_id"))
    found = by_id.read_records("annotation", enumerate(annotations, 1)).records
    if images := _coco_images(file):
        unlisted = [record.id for record in found if record.name not in images]
        file.warn("captions whose image id has no entry under 'images'", unlisted)
    named = [images.get(row.name, row)._replace(captions=row.captions) for row in found]
    return ParsedFile(file.path, [*images.values(), *named])


def _coco_images(file: CaptionFile) -> dict[str, CaptionedImage]:
    """Return a record without captions for each of the file's `images`, by its id as text."""
    images: dict[str, CaptionedImage] = {}
    listed = file.json.get("images")
    for number, image in enumerate(listed if _is_table(listed) else [], 1):
        where = f"{file.path}, image {number}"
        id = identifier(image.get("id") if isinstance(image, dict) else None, where)
        name = str(identifier(image.get("file_name") or image.get("filename") or id, where))
        record = CaptionedImage(name, id, split=records.split_of(image, where))
        if (first := images.setdefault(str(id), record)).name != name:
            raise InputError(f"{where}: {first.name} and {name} share the id {id!r}.")
    return images


def read_image_map(file: CaptionFile) -> ParsedFile | None:
    """Read `{"a.jpg": ["A dog runs.", "A wet dog."]}`, whose keys may also be stems or ids."""
    if not (file.json and isinstance(file.json, dict) and _is_image_map(file, file.json)):
        return None
    entries: list[tuple[str, Any]] = []

    def note(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries[:] = pairs  # the outermost object comes last, and a repeated key stays among them
        return dict(pairs)

    json.loads(file.text, object_pairs_hook=note)
    return read_map(file.path, entries)


def read_map(path: Path, entries: Iterable[tuple[Any, Any]]) -> ParsedFile:
    """Read pairs of an image and its caption, its captions, or an object with a `split` too."""
    found = []
    for image, value in entries:
        where, id = f"{path}, {image}", identifier(image, str(path))
        captions, split = captions_in(value, where), records.split_of(value, where)
        found.append(CaptionedImage(str(id), id, captions, split))
    return ParsedFile(path, found)


def _is_image_map(file: CaptionFile, data: dict[str, Any]) -> bool:
    """Tell a map of captions from one record, from lists of records and from a file of settings."""
    if all(map(is_image_name, data)):
        return True
    if file.options.names_columns(data) or not records.SPLITS.keys().isdisjoint(data):
        return False
    if any(_is_table(rows) and file.options.names_columns(rows[0]) for rows in data.values()):
        return False
    try:
        texts = [" ".join(captions_in(value, "")) for value in data.values()]
    except InputError:
        return False
    return 2 * sum(" " in text or not text.isascii() for text in texts) > len(texts)


def read_record_list(file: CaptionFile) -> ParsedFile | None:
    """Read one record, columns, or lists that are bare, under splits' names or under one key."""
    if (data := file.json) is None:
        return None
    if isinstance(data, dict):
        data = _unwrap(file, data)
    if not _is_table(data):
        raise NotCaptionsError(f"{file.path} holds no objects with an image and a caption.")
    return file.read_records("record", enumerate(data, 1))


def _unwrap(file: CaptionFile, data: dict[str, Any]) -> list[Any]:
    if file.options.names_columns(data) and not _is_table(data.get("images")):
        if not all(isinstance(cells, list) for cells in data.values()):
            return [data]
        if len(set(map(len, data.values()))) > 1:
            raise InputError(f"{file.path} is a table by columns, but they differ in length.")
        return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    tables = {key: value for key, value in data.items() if _is_table(value)}
    if "images" in tables or len(tables) == 1:
        return tables.get("images") or tables.popitem()[1]
    if not tables.keys().isdisjoint(records.SPLITS):
        rows = ((split, row) for split in tables for row in tables[split])
        return [{"split": split} | row if isinstance(row, dict) else row for split, row in rows]
    raise NotCaptionsError(
        f"{file.path} holds no captions: it is neither COCO nor Karpathy JSON, nor a list of "
        f"records. Its fields are {show_keys(data)}."
    )


def _is_table(value: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
