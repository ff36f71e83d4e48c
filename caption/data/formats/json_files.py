"""Captions in JSON: COCO, Karpathy, lists of records, JSON Lines, and maps from image to text."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any, TypeGuard

from caption.data.columns import Columns, parse_split
from caption.data.records import CaptionRecord, NotCaptionsError, ParsedFile, TextFile, warn_of
from caption.data.splits import SPLITS
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.text import parse_json

Objects = Iterable[tuple[str, dict[str, Any]]]  # each after the place that an error should name

# Within one JSON document, only a comma or a closing bracket can follow an object.
_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*[^\s,\]}]")


def read_json_lines(file: TextFile) -> ParsedFile | None:
    return read_records(file, json_lines(file)) if is_json_lines(file) else None


def read_coco(file: TextFile) -> ParsedFile | None:
    """Read COCO's JSON, in which `annotations` refer to `images` by id."""
    annotations = file.json.get("annotations") if isinstance(file.json, dict) else None
    if not _is_table(annotations) or "image_id" not in annotations[0]:
        return None
    by_id = replace(file, columns=Columns("image_id", file.columns.caption))
    found = read_records(by_id, objects(annotations, f"{file.path}, annotation")).records
    images = _coco_images(file)
    if images:
        unlisted = [record.id for record in found if record.name not in images]
        warn_of(f"{file.path}: captions whose image id has no entry under 'images'", unlisted)
    named = [images.get(it.name, it)._replace(captions=it.captions) for it in found]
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
    if not (data and isinstance(data, dict)):
        return None
    if not all(map(is_image_name, data)) and not _is_map_by_id(file, data):
        return None
    records = []
    for name, value in _entries(file.text):
        where, split = f"{file.path}, {name}", isinstance(value, dict) and value.get("split")
        records.append(
            CaptionRecord(name, captions_in(value, where), parse_split(split or None, where))
        )
    return ParsedFile(file.path, records)


def _is_map_by_id(file: TextFile, data: dict[str, Any]) -> bool:
    """Tell a map of captions from one record, from lists of records and from a file of settings."""
    if file.columns.find(list(data)) or not SPLITS.keys().isdisjoint(data):
        return False
    if any(_is_table(it) and file.columns.find(list(it[0])) for it in data.values()):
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
    return read_records(file, objects(data, f"{file.path}, record"))


def _unwrap(file: TextFile, data: dict[str, Any]) -> list[Any]:
    if (found := file.columns.find(list(data))) and not _is_table(data.get("images")):
        if not isinstance(names := list(data.values())[found.image], list):
            return [data]
        if any(not isinstance(it, list) or len(it) != len(names) for it in data.values()):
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


def read_records(file: TextFile, items: Objects) -> ParsedFile:
    find = cache(file.columns.find)
    records, unusable, flagged, has_captions = [], [], [], False
    for where, item in items:
        found, values = find(tuple(item)), list(item.values())
        if found is None or values[found.image] in (None, "", []):
            unusable.append(where)
            continue
        has_captions |= bool(found.captions)
        captions = tuple(text for at in found.captions for text in captions_in(values[at], where))
        if item.get("is_rejected") is True or item.get("is_precanned") is True:  # as in VizWiz
            flagged.append(where)
            captions = ()
        split = None if found.split is None else parse_split(values[found.split], where)
        named, id = values[found.image], item.get("cocoid", item.get("image_id"))
        for image in named if isinstance(named, list) else [named]:
            image = identifier(image, where)
            own = image if id in (None, "") else identifier(id, where)
            records.append(CaptionRecord(str(image), captions, split, own))
    if not records:
        raise NotCaptionsError(file.columns.explain(file.path, item))
    warn_of("Records without an image or a caption, left out", unusable)
    warn_of("Captions marked is_rejected or is_precanned, left out", flagged)
    return ParsedFile(file.path, records, is_split_list=not has_captions)


def is_json_lines(file: TextFile) -> bool:
    return _JSON_LINES.match(file.text) is not None


def _is_table(value: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def json_lines(file: TextFile) -> Objects:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            where = f"{file.path}, line {number}"
            yield where, _object(parse_json(line, where), where)


def objects(items: list[Any], label: str) -> Objects:
    for number, item in enumerate(items, 1):
        yield f"{label} {number}", _object(item, f"{label} {number}")


def _object(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{where} is not a JSON object but {value!r:.60}.")
    return value


def identifier(value: Any, where: str) -> int | str:
    """Return the name or id of an image that a JSON value holds."""
    if isinstance(value, dict):  # an image column as Hugging Face datasets writes it
        value = value.get("path")
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise InputError(f"{where} needs an image's name or id, but has {value!r:.60}.")


def captions_in(value: Any, where: str) -> tuple[str, ...]:
    """Return the captions in a JSON value: a text, one of Karpathy's sentences, or a list.

    Of a conversation, in LLaVA's or OpenAI's form, the caption is the assistant's first turn.
    """
    items = value if isinstance(value, list) else [value]
    if _is_table(items) and ("from" in items[0] or "role" in items[0]):
        turns = (turn for _, turn in objects(items, f"{where}, turn"))
        answers = (it for it in turns if it.get("from", it.get("role")) in ("gpt", "assistant"))
        first = next(answers, {})
        return captions_in(first.get("value", first.get("content")), where)
    return tuple(_caption(item, where) for item in items)


def _caption(value: Any, where: str) -> str:
    if isinstance(value, dict):
        if field := next((name for name in ("raw", "caption", "text") if name in value), None):
            value = value[field]
        elif isinstance(value.get("tokens"), list):
            value = " ".join(map(str, value["tokens"]))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if type(value) not in (str, int, float):
        raise InputError(f"{where} needs a caption's text, but has {value!r:.60}.")
    return str(value)
