"""Cutting lines of text into cells, for the readers of tables, token files and split lists."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from multiview_core.files.keys import (
    IMAGE_SUFFIX,
    is_image_name,
)

DELIMITERS = "\t,;|"
LOOK_AHEAD = 30  # rows in which a header, or the first data, must appear
EXTRA_CELLS = "lines whose extra cells were read as the rest of the caption"

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_IMAGE_CELL = re.compile(IMAGE_SUFFIX + r'(#\d+)?"? *([\t,;|]|$)', re.IGNORECASE | re.MULTILINE)
_NUMBERED = re.compile(f"({IMAGE_SUFFIX})(#[a-z]+)?#\\d+\\Z", re.IGNORECASE)

Row = tuple[int, list[str]]  # the number of its first line, and its cells


def read_rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that aren't blank, without their empty last cells."""
    index = 0
    while index < len(lines):
        cells, used = _cells(lines, index, delimiter)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield index + 1, cells
        index += used


def first_rows(lines: list[str], delimiter: str) -> list[Row]:
    return list(islice(read_rows(lines, delimiter), LOOK_AHEAD))


def guess_delimiter(lines: list[str]) -> str:
    """Choose the delimiter that cuts an image's name out of most rows, or else cuts most rows."""

    def merit(delimiter: str) -> tuple[int, int]:
        cut = [cells for _, cells in first_rows(lines, delimiter) if len(cells) > 1]
        named = sum(map(is_data, cut))
        return named, 0 if named else len(cut)

    return max(DELIMITERS, key=merit)


def _cells(lines: list[str], index: int, delimiter: str) -> tuple[list[str], int]:
    """Return one row and its number of lines. Quotes that break CSV's rules are ordinary text."""
    line = lines[index]
    if '"' not in line:
        return line.split(delimiter), 1
    rest = (lines[at] + "\n" for at in range(index, len(lines)))
    padded = re.search(f'{re.escape(delimiter)} +"', line) is not None
    reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=padded)
    try:
        cells = next(reader)
    except csv.Error:
        if line.endswith(" "):  # perhaps only after the closing quote
            return _cells([line.rstrip(" ")], 0, delimiter)
        return [unquote(cell) for cell in line.split(delimiter)], 1
    # An unclosed quote must not swallow the rows up to the next one.
    inside = (part for cell in cells if "\n" in cell for part in cell.split("\n"))
    if any(_is_row(part, delimiter) for part in inside):
        return line.split(delimiter), 1
    return cells, reader.line_num


def _is_row(line: str, delimiter: str) -> bool:
    cells = [cell.strip(' "') for cell in line.split(delimiter)]
    return is_data(cells) or (len(cells) > 1 and re.search(r"\S#\d+\Z", cells[0]) is not None)


def unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell.strip())
    return match[1].replace('""', '"') if match else cell


def name_in(cell: str) -> str:
    """Return a cell's text without the caption number that `a.jpg#0` has."""
    return _NUMBERED.sub(r"\1", cell.strip()) if "#" in cell else cell.strip()


def is_data(cells: list[str]) -> bool:
    return len(cells) > 1 and any(is_image_name(name_in(cell)) for cell in cells)


def names_images(text: str) -> bool:
    """Tell whether some line or cell ends in an image's name, as no mere caption does."""
    return _IMAGE_CELL.search(text) is not None
