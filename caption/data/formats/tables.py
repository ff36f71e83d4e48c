"""Tables whose cells are separated by tabs, commas, semicolons or pipes."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress

from caption.data.columns import ColumnPositions, parse_split
from caption.data.formats import rows
from caption.data.records import CaptionRecord, NotCaptionsError, ParsedFile, TextFile, warn_of
from caption.data.splits import SPLITS
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = rf"{_STRING}|np\.str_\((?:{_STRING})\)|nan|None"
_LIST = re.compile(rf"\[(?:(?:{_ITEM})[,\s]*+)++\]")
_ID = re.compile(r"\S*\d\S*")


def read_with_header(file: TextFile) -> ParsedFile | None:
    """Read the rows below the first one that names the columns, under any delimiter."""
    headers = []
    for delimiter in rows.DELIMITERS:
        for number, cells in rows.first_rows(file.lines, delimiter):
            if rows.is_data(cells):
                break
            if found := file.columns.find([cell.strip() for cell in cells]):
                headers.append((number, cells, delimiter, found))
    if not headers:
        return None
    start, header, delimiter, found = min(headers, key=lambda it: (it[0], -len(it[1])))
    below = (row for row in rows.read_rows(file.lines, delimiter) if row[0] > start)
    return _read_body(file, (row for row in below if row[1] != header), delimiter, found)


def read_without_header(file: TextFile) -> ParsedFile | None:
    delimiter = rows.guess_delimiter(file.lines)
    head = [row for row in rows.first_rows(file.lines, delimiter) if len(row[1]) > 1]
    if not head:
        return None
    start, first = head[0]
    body = (row for row in rows.read_rows(file.lines, delimiter) if row[0] >= start)
    if rows.is_data(first):
        return _read_body(file, body, delimiter, _infer_columns(file, head))
    if len(first) == 2 and _ID.fullmatch(first[0].strip()) and " " in first[1].strip():
        return _read_body(file, body, delimiter, ColumnPositions(0, (1,), None, 2))
    raise NotCaptionsError(file.columns.explain(file.path, map(str.strip, first)))


def _infer_columns(file: TextFile, head: list[rows.Row]) -> ColumnPositions:
    """Find the columns of a table without a header from what its first rows hold."""
    first = [cell.strip() for cell in head[0][1]]
    images, splits, texts = [], [], []
    for at, cell in enumerate(first):
        if is_image_name(rows.name_in(cell)):
            images.append(at)
        elif all(at < len(row) and row[at].strip().lower() in SPLITS for _, row in head):
            splits.append(at)
        elif any(map(str.isalpha, cell)):
            texts.append(at)
    if not texts:
        raise NotCaptionsError(f"{file.path} has no header, and no caption in line {head[0][0]}.")
    # Unquoted commas in a caption give rows of different lengths; further columns don't.
    if len(texts) > 1 and (texts[0] < images[0] or len({len(row) for _, row in head}) == 1):
        raise InputError(
            f"{file.path} has no header, so the caption could be any of "
            f"{show_keys(first[at] for at in texts)}. Add a first line that names the columns, "
            "with 'image' and 'caption' among them."
        )
    width = max(images[0], texts[0], *splits[:1]) + 1
    return ColumnPositions(images[0], (texts[0],), splits[0] if splits else None, width)


def _read_body(
    file: TextFile, body: Iterable[rows.Row], delimiter: str, found: ColumnPositions
) -> ParsedFile:
    records, unusable, joined, spanning = [], [], [], []
    for number, cells in body:
        where = f"{file.path}, line {number}"
        if len(cells) > found.width:
            if found.captions != (found.width - 1,):
                raise InputError(
                    f"{where} has {len(cells)} cells for {found.width} columns. "
                    f"Put double quotes around text that contains {delimiter!r}."
                )
            cells[found.width - 1 :] = [delimiter.join(cells[found.width - 1 :])]
            joined.append(f"line {number}")
        cells = [rows.unescape_cell(cell.strip()) for cell in cells]
        cells += [""] * (found.width - len(cells))
        if cells[found.image].strip():
            records.append(_record(cells, found, where))
            spanning += [f"line {number}" for text in records[-1].captions if "\n" in text.strip()]
        else:
            unusable.append(f"line {number}")
    warn_of(f"{file.path}: lines without an image's name, left out", unusable)
    warn_of(f"{file.path}: {rows.EXTRA_CELLS}", joined)
    warn_of(f"{file.path}: quoted captions that span lines, as an unclosed quote would", spanning)
    return ParsedFile(file.path, records, is_split_list=not found.captions)


def _record(cells: list[str], found: ColumnPositions, where: str) -> CaptionRecord:
    captions = [text for at in found.captions for text in _unpack(cells[at])]
    if len(found.captions) > 1:
        captions = [text for text in captions if text.strip()]
    split = None if found.split is None else parse_split(cells[found.split], where)
    return CaptionRecord(rows.name_in(cells[found.image]), tuple(captions), split)


def _unpack(cell: str) -> list[str]:
    """Return a cell's captions. pandas writes a list as `['one', 'two']`, NumPy without commas."""
    if _LIST.fullmatch(text := cell.strip()):
        with suppress(ValueError):
            return json.loads(text)
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(_STRING, text)]
    return [cell]
