"""Captions in JSON: COCO, Karpathy, lists of records, JSON Lines, and maps from image to text."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

from caption.data.formats.columns import Record, caption_columns
from caption.data.formats.records import (
    CaptionRecord,
    NotCaptionsError,
    ParsedFile,
    Rows,
    TextFile,
    read_records,
    warn_of,
)
from caption.data.formats.split_names import SPLITS, parse_split
from caption.data.formats.values import captions_in, identifier
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.text import parse_json

# Within one JSON document, only a comma or a closing bracket can follow an object.
_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*[^\s,\]}]")


def read_json_lines(file: TextFile) -> ParsedFile | None:
    return read_records(file.path, file.options, json_lines(file)) if is_json_lines(file) else None


def read_coco(file: TextFile) -> ParsedFile | None:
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
    by_id = replace(file.options, image_column="image_id")
    found = read_records(file.path, by_id, objects(annotations, f"{file.path}, annotation")).records
    if images := _coco_images(file):
        unlisted = [record.id for record in found if record.name not in images]
        warn_of(f"{file.path}: captions whose image id has no entry under 'images'", unlisted)
    named = [images.get(row.name, row)._replace(captions=row.captions) for row in found]
    return ParsedFile(file.path, [*images.values(), *named])


def _coco_images(file: TextFile) -> dict[str, CaptionRecord]:
    """Return a record without captions for each of the file's `images`, by its id as text."""
    images: dict[str, CaptionRecord] = {}
    listed = file.json.get("images")
    for where, image in objects(listed if _is_table(listed) else [], f"{file.path}, image"):
        id = identifier(image.get("id"), where)
        name = str(identifier(image.get("file_name") or image.get("filename") or id, where))
        record = CaptionRecord(name, (), parse_split(image.get("split"), where), id)
        if (first := images.setdefault(str(id), record)).name != name:
            raise InputError(f"{where}: {first.name} and {name} share the id {id!r}.")
    return images


def read_image_map(file: TextFile) -> ParsedFile | None:
    """Read `{"a.jpg": ["A dog runs.", "A wet dog."]}`, whose keys may also be stems or ids."""
    data = file.json
    if not (data and isinstance(data, dict) and _is_image_map(file, data)):
        return None
    return read_map(file.path, _entries(file.text))


def read_map(path: Path, entries: Iterable[tuple[Any, Any]]) -> ParsedFile:
    """Read pairs of an image and its caption, its captions, or an object with a `split` too."""
    records = []
    for image, value in entries:
        where, id = f"{path}, {image}", identifier(image, str(path))
        split = parse_split(value.get("split") if isinstance(value, dict) else None, where)
        records.append(CaptionRecord(str(id), captions_in(value, where), split, id))
    return ParsedFile(path, records)


def _is_image_map(file: TextFile, data: dict[str, Any]) -> bool:
    """Tell a map of captions from one record, from lists of records and from a file of settings."""
    if all(map(is_image_name, data)):
        return True
    if file.options.names_columns(data) or not SPLITS.keys().isdisjoint(data):
        return False
    if any(_is_table(rows) and file.options.names_columns(rows[0]) for rows in data.values()):
        return False
    try:
        texts = [" ".join(captions_in(value, "")) for value in data.values()]
    except InputError:
        return False
    return 2 * sum(" " in text or not text.isascii() for text in texts) > len(texts)


def _entries(text: str) -> list[tuple[str, Any]]:
    """Return the outermost object's entries, among which a repeated key stays."""
    last: list[tuple[str, Any]] = []

    def note(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        last[:] = entries
        return dict(entries)

    json.loads(text, object_pairs_hook=note, strict=False)
    return last


def read_record_list(file: TextFile) -> ParsedFile | None:
    """Read one record, columns, or lists that are bare, under splits' names or under one key."""
    if (data := file.json) is None:
        return None
    if isinstance(data, dict):
        data = _unwrap(file, data)
    if not _is_table(data):
        raise NotCaptionsError(f"{file.path} holds no objects with an image and a caption.")
    return read_records(file.path, file.options, objects(data, f"{file.path}, record"))


def _unwrap(file: TextFile, data: dict[str, Any]) -> list[Any]:
    if file.options.names_columns(data) and not _is_table(data.get("images")):
        if not all(isinstance(cells, list) for cells in data.values()):
            return [data]
        if len(set(map(len, data.values()))) > 1:
            raise InputError(f"{file.path} is a table by columns, but they differ in length.")
        return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    tables = {key: value for key, value in data.items() if _is_table(value)}
    if "images" in tables or len(tables) == 1:
        return tables.get("images") or tables.popitem()[1]
    if not tables.keys().isdisjoint(SPLITS):
        return [
            {"split": split} | item
            for split, items in tables.items()
            for _, item in objects(items, f"{file.path}, {split} record")
        ]
    raise NotCaptionsError(
        f"{file.path} holds no captions: it is neither COCO nor Karpathy JSON, nor a list of "
        f"records. Its fields are {show_keys(data)}."
    )


def is_json_lines(file: TextFile) -> bool:
    return _JSON_LINES.match(file.text) is not None


def _is_table(value: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def json_lines(file: TextFile) -> Rows:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            where = f"{file.path}, line {number}"
            yield where, _object(parse_json(line, where), where)


def objects(items: list[Any], label: str) -> Rows:
    for number, item in enumerate(items, 1):
        yield f"{label} {number}", _object(item, f"{label} {number}")


def _object(value: Any, where: str) -> Record:
    if not isinstance(value, dict):
        raise InputError(f"{where} is not a JSON object but {value!r:.60}.")
    return value
