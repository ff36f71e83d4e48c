"""Tables whose cells are separated by tabs, commas, semicolons or pipes."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

from caption.data.formats import rows
from caption.data.formats.columns import ReadOptions, caption_columns
from caption.data.formats.records import (
    NotCaptionsError,
    ParsedFile,
    TextFile,
    no_columns,
    read_records,
    warn_of,
)
from caption.data.formats.split_names import SPLITS
from caption.data.formats.values import plain
from caption.text.cells import unescape_cell
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys

_ID = re.compile(r"\S*\d\S*")
_SWALLOWED_ROW = re.compile(rf"\n\d+[{rows.DELIMITERS}]")


def read_with_header(file: TextFile) -> ParsedFile | None:
    """Read the rows below the first that names both columns, or else the last to name captions."""
    headers = []
    for delimiter in rows.DELIMITERS:
        for number, cells in rows.first_rows(file.lines, delimiter):
            if rows.is_data(cells):
                break
            names = tuple(map(str.strip, cells))
            if file.options.names_columns(names):
                headers.append(((0, number, -len(cells)), number, cells, delimiter))
            elif len(cells) > 1 and caption_columns(names, file.options.caption_column):
                headers.append(((1, -number, -len(cells)), number, cells, delimiter))
    if not headers:
        return None
    _, start, header, delimiter = min(headers)
    body = (
        row for row in rows.read_rows(file.lines, delimiter) if row[0] > start and row[1] != header
    )
    return _read_body(file, body, delimiter, [name.strip() for name in header])


def read_without_header(file: TextFile) -> ParsedFile | None:
    delimiter = rows.guess_delimiter(file.lines)
    head = [row for row in rows.first_rows(file.lines, delimiter) if len(row[1]) > 1]
    if not head:
        return None
    start, first = head[0][0], [cell.strip() for cell in head[0][1]]
    if rows.is_data(first):
        header = _infer_header(file, head)
    elif len(first) == 2 and _ID.fullmatch(first[0]) and " " in first[1]:
        header = ["image", "caption"]
    else:
        raise no_columns(file.path, file.options, dict(zip_longest(first, head[-1][1])))
    body = (row for row in rows.read_rows(file.lines, delimiter) if row[0] >= start)
    return _read_body(replace(file, options=ReadOptions("image")), body, delimiter, header)


def _infer_header(file: TextFile, head: list[rows.Row]) -> list[str]:
    """Name the columns of a table without a header from what its first rows hold."""
    first = [cell.strip() for cell in head[0][1]]
    images, splits, texts = [], [], []
    for at, cell in enumerate(first):
        if is_image_name(rows.name_in(cell)):
            images.append(at)
        elif all(at < len(row) and row[at].strip().lower() in SPLITS for _, row in head):
            splits.append(at)
        elif any(map(str.isalpha, cell)):
            texts.append(at)
    if not texts or len(images) > 1:
        raise NotCaptionsError(
            f"{file.path} has no header, and line {head[0][0]} is not one image and a caption."
        )
    # Unquoted commas in a caption give rows of different lengths; further columns don't.
    is_even = len({len(row) for _, row in head}) == 1
    if len(texts) > 1 and (texts[0] < images[0] or is_even):
        raise InputError(
            f"{file.path} has no header, so the caption could be any of "
            f"{show_keys(first[at] for at in texts)}. Add a first line that names the columns, "
            "with 'image' and 'caption' among them."
        )
    names = {images[0]: "image", texts[0]: "caption"} | dict.fromkeys(splits[:1], "split")
    return [names.get(at, "") for at in range(len(first) if is_even else max(names) + 1)]


def _read_body(
    file: TextFile, body: Iterable[rows.Row], delimiter: str, header: list[str]
) -> ParsedFile:
    header = [f"{name} {at}" if name in header[:at] else name for at, name in enumerate(header)]
    texts = caption_columns(tuple(header), file.options.caption_column)
    ends_in_caption = len(texts) == 1 and plain(texts[0]) == plain(header[-1])
    table, joined, swallowing, width = [], [], [], len(header)
    for number, cells in body:
        where = f"{file.path}, line {number}"
        if len(cells) > width:
            if not ends_in_caption:
                raise InputError(
                    f"{where} has {len(cells)} cells for {width} columns. "
                    f"Put double quotes around text that contains {delimiter!r}."
                )
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :])]
            joined.append(f"line {number}")
        if _SWALLOWED_ROW.search(line := delimiter.join(cells)):
            swallowing.append(f"line {number}")
        values = map(str.strip, cells)
        if "'" in line or not line.isascii():
            values = map(unescape_cell, values)
        table.append((where, dict(zip_longest(header, values, fillvalue=""))))
    warn_of(f"{file.path}: {rows.EXTRA_CELLS}", joined)
    warn_of(f"{file.path}: quoted captions that seem to hold rows; check their quotes", swallowing)
    return read_records(file.path, file.options, table, has_ids=False)
