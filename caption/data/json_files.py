"""Captions in JSON: COCO, Karpathy, lists of records, JSON Lines, and maps from image to text."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from caption.data.columns import Columns, Layout, parse_split
from caption.data.source import Entry, NotCaptionsError, Source
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.text import parse_json

log = logging.getLogger(__name__)

# After a comment or a Markdown fence too, so that the error names that line.
_START = re.compile(r"\s*(?:(?://|#|```).*\n\s*)*+(\{|\[\s*([\[\]{\"]|\Z))")
_TWO_LINES = re.compile(r"\s*(\{[^\n]*\})[ \t]*\n\s*\S")


def looks_like_json(text: str) -> bool:
    return _START.match(text) is not None


def read_json_captions(path: Path, text: str, columns: Columns) -> Source:
    if _is_json_lines(text):
        return _records(path, _lines(path, text), columns)
    data = parse_json(text, str(path))
    if isinstance(data, list):
        return _records(path, _numbered(path, data), columns)
    tables = {key: value for key, value in data.items() if _is_table(value)}
    if "annotations" in tables and "image_id" in tables["annotations"][0]:
        return Source(path, _coco(path, tables.get("images", []), tables["annotations"], columns))
    if data and all(map(is_image_name, data)):
        entries = [Entry(name, captions_in(data[name], f"{path}, {name}")) for name in data]
        return Source(path, entries)
    if columns.find(list(data)) and not isinstance(data.get("images"), list):
        return _records(path, [(str(path), data)], columns)
    for table in tables.values():  # Karpathy's "images", or any wrapper such as "data"
        if len(tables) == 1 or table is tables.get("images"):
            return _records(path, _numbered(path, table), columns)
    raise NotCaptionsError(
        f"{path} holds no captions: it is neither COCO nor Karpathy JSON, nor a list of "
        f"records. Its fields are {show_keys(data)}."
    )


def _is_json_lines(text: str) -> bool:
    if match := _TWO_LINES.match(text):
        try:
            json.loads(match[1])
        except (ValueError, RecursionError):
            return False
    return match is not None


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _lines(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            where = f"{path}, line {number}"
            yield where, parse_json(line, where)


def _numbered(path: Path, items: list[Any], noun: str = "record") -> Iterator[tuple[str, Any]]:
    prefix = f"{path}, {noun}"
    return ((f"{prefix} {number}", item) for number, item in enumerate(items, 1))


def _coco(path: Path, images: list[Any], annotations: list[Any], columns: Columns) -> list[Entry]:
    fields = list(annotations[0])
    layout = Columns("image_id", columns.caption).find(fields)
    field = fields[layout.captions[0]] if layout and layout.captions else "caption"
    if not any(isinstance(item, dict) and field in item for item in annotations):
        raise NotCaptionsError(
            f"{path} has COCO annotations without captions: their fields are "
            f"{', '.join(fields)}. Use a captions file, or name the field with --caption-column."
        )
    entries: dict[str, Entry] = {}
    for where, image in _numbered(path, images, "image"):
        id = _identifier(_object(image, where).get("id"), where)
        file = image.get("file_name") or image.get("filename") or id
        name = str(_identifier(file, where))
        if entries.get(str(id), Entry(name)).name != name:
            raise InputError(f"{where}: {entries[str(id)].name} and {name} share the id {id!r}.")
        entries[str(id)] = Entry(name, (), parse_split(image.get("split"), where), id)

    captions: dict[str, list[str]] = {}
    unlisted = []
    for where, annotation in _numbered(path, annotations, "annotation"):
        id = _identifier(_object(annotation, where).get("image_id"), where)
        if str(id) not in entries:
            entries[str(id)] = Entry(str(id), id=id)
            unlisted.append(id)
        captions.setdefault(str(id), []).extend(captions_in(annotation.get(field), where))
    if images and unlisted:
        log.warning(
            "%s: image ids with captions but no entry under 'images': %d (%s)",
            *(path, len(unlisted), show_keys(unlisted)),
        )
    return [entry._replace(captions=tuple(captions.get(id, ()))) for id, entry in entries.items()]


def _records(path: Path, records: Iterable[tuple[str, Any]], columns: Columns) -> Source:
    entries: list[Entry] = []
    layouts: dict[tuple[str, ...], Layout | None] = {}
    unusable = []
    for where, record in records:
        if not isinstance(record, dict) and not entries:
            raise NotCaptionsError(f"{where} is not an object with an image and a caption.")
        fields = tuple(_object(record, where))
        if fields not in layouts:
            layouts[fields] = columns.find(list(fields))
        layout, values = layouts[fields], list(record.values())
        if layout is None or values[layout.image] in (None, ""):
            unusable.append(where)
            continue
        image = _identifier(values[layout.image], where)
        captions = tuple(text for at in layout.captions for text in captions_in(values[at], where))
        split = None if layout.split is None else parse_split(values[layout.split], where)
        id = record.get("cocoid", record.get("image_id"))
        id = image if id in (None, "") else _identifier(id, where)
        entries.append(Entry(str(image), captions, split, id))
    if not entries:
        fields = next(iter(layouts), ())
        raise NotCaptionsError(columns.explain(path, fields) if fields else f"{path} is empty.")
    if unusable:
        log.warning(
            "Records without an image or a caption, left out: %d (the first is %s)",
            *(len(unusable), unusable[0]),
        )
    has_captions = any(layout and layout.captions for layout in layouts.values())
    return Source(path, entries, is_split_list=not has_captions)


def _object(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{where} should be a JSON object, not {value!r:.60}.")
    return value


def _identifier(value: Any, where: str) -> int | str:
    if isinstance(value, dict):  # an image column as Hugging Face datasets writes it
        value = value.get("path")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int:
        return value
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise InputError(f"{where} needs an image's name or id, but has {value!r:.60}.")


def captions_in(value: Any, where: str) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(_caption(item, where) for item in items)


def _caption(value: Any, where: str) -> str:
    if isinstance(value, dict):  # one of Karpathy's sentences
        if field := next((name for name in ("raw", "caption", "text") if name in value), None):
            value = value[field]
        elif isinstance(value.get("tokens"), list):
            value = " ".join(map(str, value["tokens"]))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if type(value) not in (str, int, float):
        raise InputError(f"{where} needs a caption's text, but has {value!r:.60}.")
    return str(value)
