"""Captions in lines of text: Flickr token files, delimited tables and split lists."""

import ast
import csv
import json
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from caption.data.columns import Columns, Layout, parse_split
from caption.data.source import Entry, NotCaptionsError, Source
from caption.data.splits import SPLITS, split_in_name
from multiview_core.errors import InputError
from multiview_core.files.keys import IMAGE_SUFFIX, is_image_name, show_keys

log = logging.getLogger(__name__)

_DELIMITERS = "\t,;|"
_LOOK_AHEAD = 30  # rows in which a header, or the first data, must appear
_TOKEN = re.compile(r'\s*+("?)([^\t,;|"]+?)#\d+\1(?:\s*[\t,;|]|\s|\Z)(.*)', re.DOTALL)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_IMAGE_CELL = re.compile(IMAGE_SUFFIX + r'(#\d+)?"? *([\t,;|]|$)', re.IGNORECASE | re.MULTILINE)
_NUMBERED = re.compile(f"({IMAGE_SUFFIX})(#[a-z]+)?#\\d+\\Z", re.IGNORECASE)
_LANGUAGE = re.compile(f"({IMAGE_SUFFIX})#[a-z]+\\Z", re.IGNORECASE)  # Flickr8k-CN's a.jpg#zhc#0
_JOINED = "rows whose extra cells were read as the rest of the caption"

Row = tuple[int, list[str]]  # the number of its first line, and its cells


def read_table(path: Path, text: str, columns: Columns) -> Source:
    lines = text.split("\n")
    heads = {mark: list(islice(_rows(lines, mark), _LOOK_AHEAD)) for mark in _DELIMITERS}
    headers = [
        (number, -len(cells), mark, layout, cells)
        for mark, rows in heads.items()
        for number, cells in _before_data(rows)
        if (layout := columns.find([cell.strip() for cell in cells]))
    ]
    if headers:
        start, _, mark, layout, header = min(headers, key=lambda found: found[:2])
        rows = (row for row in _rows(lines, mark) if row[0] > start and row[1] != header)
        return _read_rows(path, rows, mark, layout, len(header))

    head = list(islice(filter(str.strip, lines), _LOOK_AHEAD))
    if 2 * sum(map(_is_token_line, head)) >= len(head):
        return _read_tokens(path, lines)
    mark = max(_DELIMITERS, key=lambda mark: sum(_is_data(cells) for _, cells in heads[mark]))
    if not any(_is_data(cells) for _, cells in heads[mark]):
        mark = max(_DELIMITERS, key=lambda mark: sum(len(cells) > 1 for _, cells in heads[mark]))
    wide = [row for row in heads[mark] if len(row[1]) > 1]
    names = [cells[0].strip() for _, cells in heads[mark] if len(cells) == 1]
    if 2 * sum(is_image_name(name) or " " not in name for name in names) > len(heads[mark]):
        return _read_list(path, lines, mark)
    if not wide:
        raise NotCaptionsError(
            f"{path} holds no captions: no line has an image's name and a caption, separated by "
            "a tab, comma, semicolon or pipe. For sidecar files, give their folder."
        )
    if not _is_data(wide[0][1]):
        raise NotCaptionsError(columns.explain(path, (cell.strip() for cell in wide[0][1])))
    layout = _infer_layout(path, wide)
    rows = (row for row in _rows(lines, mark) if row[0] >= wide[0][0])
    width = max(layout.image, *layout.captions, layout.split or 0) + 1
    return _read_rows(path, rows, mark, layout, width)


def names_images(text: str) -> bool:
    """Whether some line or cell ends in an image's name, as no mere caption does."""
    return _IMAGE_CELL.search(text) is not None


def _rows(lines: list[str], mark: str) -> Iterator[Row]:
    """The rows that aren't blank, without their empty last cells."""
    index = 0
    while index < len(lines):
        cells, used = _cells(lines, index, mark)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield index + 1, cells
        index += used


def _cells(lines: list[str], index: int, mark: str) -> tuple[list[str], int]:
    """One row and its number of lines. Quotes that break CSV's rules are ordinary text."""
    line = lines[index]
    if '"' not in line:
        return line.split(mark), 1
    rest = (lines[at] + "\n" for at in range(index, len(lines)))
    padded = re.search(f'{re.escape(mark)} +"', line) is not None
    reader = csv.reader(rest, delimiter=mark, strict=True, skipinitialspace=padded)
    try:
        cells = next(reader)
    except csv.Error:
        if line.endswith(" "):  # perhaps only after the closing quote
            return _cells([line.rstrip(" ")], 0, mark)
        return [_unquote(cell) for cell in line.split(mark)], 1
    # An unclosed quote must not swallow the rows up to the next one.
    if any(names_images(cell.partition("\n")[2]) for cell in cells):
        return line.split(mark), 1
    return cells, reader.line_num


def _unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell.strip())
    return match[1].replace('""', '"') if match else cell


def _is_image(cell: str) -> bool:
    return is_image_name(_NUMBERED.sub(r"\1", cell.strip()))


def _is_data(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(_is_image, cells))


def _before_data(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        if _is_data(row[1]):
            return
        yield row


def _is_token_line(line: str) -> bool:
    match = _TOKEN.match(line)
    return match is not None and ("\t" in line or is_image_name(_LANGUAGE.sub(r"\1", match[2])))


def _read_tokens(path: Path, lines: list[str]) -> Source:
    entries, unusable, joined = [], [], []
    for number, cells in _rows(lines, "\t"):
        if match := _TOKEN.match("\t".join(cells)):
            name = _LANGUAGE.sub(r"\1", match[2])
            entries.append(Entry(name, (match[3] if len(cells) > 1 else _unquote(match[3]),)))
            if len(cells) > 2:
                joined.append(number)
        elif "".join(cells).strip(_DELIMITERS + " "):
            unusable.append(number)
    _report(path, "lines that don't start with NAME#NUMBER, left out", unusable)
    _report(path, _JOINED, joined)
    return Source(path, entries, is_token_file=True)


def _read_list(path: Path, lines: list[str], mark: str) -> Source:
    split = split_in_name(path.stem)
    if split is None:
        raise NotCaptionsError(
            f"{path} lists names but no captions. If it is a split list, put train, val or test "
            "in its file name."
        )
    entries = [Entry(mark.join(cells).strip(), split=split) for _, cells in _rows(lines, mark)]
    return Source(path, entries, is_split_list=True)


def _infer_layout(path: Path, rows: list[Row]) -> Layout:
    """The columns of a table without a header, from what its first rows hold."""
    cells = [cell.strip() for cell in rows[0][1]]
    image = next(at for at, cell in enumerate(cells) if _is_image(cell))
    splits = [
        at
        for at in range(len(cells))
        if all(at < len(row) and row[at].strip().lower() in SPLITS for _, row in rows)
    ]
    texts = [
        at
        for at, cell in enumerate(cells)
        if any(map(str.isalpha, cell)) and not _is_image(cell) and at not in splits
    ]
    if not texts:
        raise NotCaptionsError(f"{path} has no header, and no caption in line {rows[0][0]}.")
    # Unquoted commas in a caption give rows of different lengths; further columns don't.
    if len(texts) > 1 and (texts[0] < image or len({len(row) for _, row in rows}) == 1):
        raise InputError(
            f"{path} has no header, so the caption could be any of "
            f"{show_keys(cells[at] for at in texts)}. Add a first line that names the columns, "
            "with 'image' and 'caption' among them."
        )
    return Layout(image, (texts[0],), splits[0] if splits else None)


def _read_rows(path: Path, rows: Iterator[Row], mark: str, layout: Layout, width: int) -> Source:
    entries, unusable, joined = [], [], []
    origin = str(path)
    for number, cells in rows:
        if len(cells) > width:
            if layout.captions != (width - 1,):
                raise InputError(
                    f"{path}, line {number} has {len(cells)} cells for {width} columns. "
                    f"Put double quotes around text that contains {mark!r}."
                )
            cells[width - 1 :] = [mark.join(cells[width - 1 :])]
            joined.append(number)
        cells += [""] * (width - len(cells))
        name = _NUMBERED.sub(r"\1", cells[layout.image].strip())
        if not name:
            unusable.append(number)
            continue
        captions = [text for at in layout.captions for text in _unpack(cells[at])]
        if len(layout.captions) > 1:
            captions = [text for text in captions if text.strip()]
        split = None if layout.split is None else cells[layout.split]
        entries.append(Entry(name, tuple(captions), parse_split(split, f"{origin}, line {number}")))
    _report(path, "rows without an image's name, left out", unusable)
    _report(path, _JOINED, joined)
    return Source(path, entries, is_split_list=not layout.captions)


def _unpack(cell: str) -> list[str]:
    """A cell's captions: pandas writes a list of them as `['one', 'two']`."""
    text = cell.strip()
    if text.startswith(("['", '["')) and text.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            try:
                items = parse(text)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            if all(isinstance(item, str) for item in items):
                return list(items)
    return [cell]


def _report(path: Path, what: str, numbers: list[int]) -> None:
    if numbers:
        log.warning("%s: %s: %d (line %s)", path, what, len(numbers), show_keys(numbers))
