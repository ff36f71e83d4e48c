"""Lines of cells: tables, Flickr's token files, and split lists, which have one column."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest

from caption.data.formats import records
from caption.data.formats.columns import ReadOptions, caption_columns
from caption.data.formats.records import CaptionedImage, CaptionFile, NotCaptionsError, ParsedFile
from caption.data.formats.values import name_in, plain
from caption.text.cells import unescape_cell
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys

_DELIMITERS = "\t,;|"
_LOOK_AHEAD = 30  # rows in which a header, or the first data, must appear

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_TOKEN_END = re.compile(r"\S#\d+\Z")

_Row = tuple[int, list[str]]  # the number of its first line, and its cells

_ID = re.compile(r"\S*\d\S*")
_SWALLOWED_ROW = re.compile(rf"\n\d+[{_DELIMITERS}]")
# The groups are a quote, the name and the delimiter. Flickr8k-CN adds a language: a.jpg#zhc#0.
_TOKEN = re.compile(r'\A\s*+("?)([^\t,;|"]+?)(?:#[a-z]{2,3})?#\d+\1(?: *([\t,;|])|\s|\Z)')


def read_with_header(file: CaptionFile) -> ParsedFile | None:
    """Read the rows below the first that names both columns, or else the last to name captions."""
    headers = []
    for delimiter in _DELIMITERS:
        for number, cells in _first_rows(file.lines, delimiter):
            if _is_data(cells):
                break
            names = tuple(map(str.strip, cells))
            if file.options.names_columns(names):
                headers.append(((0, number, -len(cells)), number, cells, delimiter))
            elif len(cells) > 1 and caption_columns(names, file.options.caption_column):
                headers.append(((1, -number, -len(cells)), number, cells, delimiter))
    if not headers:
        return None
    _, start, header, delimiter = min(headers)
    every_row = _read_rows(file.lines, delimiter)
    body = (row for row in every_row if row[0] > start and row[1] != header)
    return _read_body(file, body, delimiter, [name.strip() for name in header])


def read_token_file(file: CaptionFile) -> ParsedFile | None:
    """Read lines that start with `a.jpg#0`. They are a table, in which a space may be the tab."""
    head = [_TOKEN.match(line) for line in file.lines[:_LOOK_AHEAD] if line.strip()]
    tokens = [match for match in head if match and (match[3] == "\t" or is_image_name(match[2]))]
    if not tokens or 2 * len(tokens) < len(head):
        return None
    delimiter, body, others = tokens[0][3] or "\t", [], []
    lines = [_TOKEN.sub(rf"\2#0{delimiter}", line) for line in file.lines]
    for number, (name, *cells) in _read_rows(lines, delimiter):
        if name.endswith("#0"):
            body.append((number, [name.removesuffix("#0"), *cells]))
        else:
            others.append(f"line {number}")
    file.warn("lines that don't start with NAME#NUMBER, left out", others)
    file, header = replace(file, options=ReadOptions("image")), _infer_header(file, body, 0)
    return replace(_read_body(file, body, delimiter, header, joins=False), kind="tokens")


def read_split_list(file: CaptionFile) -> ParsedFile | None:
    delimiter = _guess_delimiter(file.lines)
    head = _first_rows(file.lines, delimiter)
    names = [cells[0].strip() for _, cells in head if len(cells) == 1]
    if 2 * sum(is_image_name(name) or " " not in name for name in names) <= len(head):
        return None
    if (split := records.split_in_name(file.path.stem)) is None:
        raise NotCaptionsError(
            f"{file.path} lists names but no captions. If it is a split list, put train, val or "
            "test in its file name."
        )
    names = [delimiter.join(cells).strip() for _, cells in _read_rows(file.lines, delimiter)]
    listed = [CaptionedImage(name, name, split=split) for name in names]
    return ParsedFile(file.path, listed, "split list")


def read_without_header(file: CaptionFile) -> ParsedFile | None:
    delimiter = _guess_delimiter(file.lines)
    head = [row for row in _first_rows(file.lines, delimiter) if len(row[1]) > 1]
    if not head:
        return None
    start, first = head[0][0], [cell.strip() for cell in head[0][1]]
    images = [at for at, cell in enumerate(first) if is_image_name(name_in(cell))]
    if len(images) == 1:
        header = _infer_header(file, head, images[0])
    elif not images and len(first) == 2 and _ID.fullmatch(first[0]) and " " in first[1]:
        header = ["image", "caption"]
    else:
        raise file.no_columns(dict(zip_longest(first, head[-1][1])))
    body = (row for row in _read_rows(file.lines, delimiter) if row[0] >= start)
    return _read_body(replace(file, options=ReadOptions("image")), body, delimiter, header)


def _infer_header(file: CaptionFile, body: list[_Row], image: int) -> list[str]:
    """Name the columns of a table without a header from what its first rows hold."""
    head = [cells for _, cells in body[:_LOOK_AHEAD]]
    columns, names, texts = list(zip_longest(*head, fillvalue="")), {image: "image"}, []
    for at, cells in enumerate(columns):
        if all(cell.strip().lower() in records.SPLITS for cell in cells):
            names[at] = "split"
        elif at != image and 2 * sum(any(map(str.isalpha, cell)) for cell in cells) >= len(cells):
            texts.append(at)
    if not texts:
        raise NotCaptionsError(f"{file.path} has no header, and no column of captions.")
    # Unquoted commas in a caption give rows of different lengths; further columns don't.
    is_even = len(set(map(len, head))) == 1
    if len(texts) > 1 and (texts[0] < image or is_even):
        raise InputError(
            f"{file.path} has no header, so the caption could be any of "
            f"{show_keys(columns[at][0] for at in texts)}. Add a first line that names the "
            "columns, with 'image' and 'caption' among them."
        )
    names[texts[0]] = "caption"
    return [names.get(at, "") for at in range(len(columns) if is_even else max(names) + 1)]


def _read_body(
    file: CaptionFile, body: Iterable[_Row], delimiter: str, header: list[str], joins: bool = True
) -> ParsedFile:
    """Read the rows. With `joins`, extra cells are the rest of a caption in the last column."""
    header = [f"{name} {at}" if name in header[:at] else name for at, name in enumerate(header)]
    texts = caption_columns(tuple(header), file.options.caption_column)
    ends_in_caption = len(texts) == 1 and plain(texts[0]) == plain(header[-1])
    table, joined, swallowing, width = [], [], [], len(header)
    for number, cells in body:
        if len(cells) > width:
            if not (joins and ends_in_caption):
                raise InputError(
                    f"{file.path}, line {number} has {len(cells)} cells for {width} columns. Name "
                    f"each column in a header, and quote text that contains {delimiter!r}."
                )
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :])]
            joined.append(f"line {number}")
        if _SWALLOWED_ROW.search(line := delimiter.join(cells)):
            swallowing.append(f"line {number}")
        values = map(str.strip, cells)
        if "'" in line or not line.isascii():
            values = map(unescape_cell, values)
        table.append((number, dict(zip_longest(header, values, fillvalue=""))))
    file.warn("lines whose extra cells were read as the rest of the caption", joined)
    file.warn("quoted captions that seem to hold rows; check their quotes", swallowing)
    return file.read_records("line", table, has_ids=False)


def _read_rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    """Yield the rows that aren't blank, without their empty last cells."""
    index = 0
    while index < len(lines):
        cells, used = _cells(lines, index, delimiter)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield index + 1, cells
        index += used


def _first_rows(lines: list[str], delimiter: str) -> list[_Row]:
    return list(islice(_read_rows(lines, delimiter), _LOOK_AHEAD))


def _guess_delimiter(lines: list[str]) -> str:
    """Choose the delimiter that cuts an image's name out of most rows, or else cuts most rows."""

    def merit(delimiter: str) -> tuple[int, int]:
        cut = [cells for _, cells in _first_rows(lines, delimiter) if len(cells) > 1]
        named = sum(map(_is_data, cut))
        return named, 0 if named else len(cut)

    return max(_DELIMITERS, key=merit)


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
        return [_unquote(cell) for cell in line.split(delimiter)], 1
    # An unclosed quote must not swallow the rows up to the next one.
    inside = (part for cell in cells if "\n" in cell for part in cell.split("\n"))
    if any(_is_data(part.split(delimiter)) for part in inside):
        return line.split(delimiter), 1
    return cells, reader.line_num


def _is_data(cells: list[str]) -> bool:
    """Tell whether the cells are a row of a table that names an image, or of a token file."""
    names = [name_in(cell.strip(' "')) for cell in cells]
    return len(names) > 1 and (any(map(is_image_name, names)) or bool(_TOKEN_END.search(names[0])))


def _unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell.strip())
    return match[1].replace('""', '"') if match else cell
