"""How captions look in a file: as JSON Lines, as COCO results, or as a CSV or TSV table.

A *line* is all that a job knows of one image's caption. A *row* is an entry of a file, which may be
a line as we wrote it, or what a person made of it.
"""

import codecs
import csv
import io
import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from caption.text.cells import escape_cell, unescape_cell
from multiview_core.errors import InputError
from multiview_core.files.atomic import json_bytes
from multiview_core.files.keys import controls_as_symbols
from multiview_core.files.text import parse_json

Line = dict[str, Any]
"""Its keys that start with an underscore are left out of its row."""

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 20


class Row(NamedTuple):
    image: str
    """The image's key, or its id in COCO results. It is empty for a row that names no image."""
    fields: dict[str, Any]
    text: str

    @property
    def name(self) -> str:
        """The image in a form that survives an editor's stray spaces and Unicode normalization."""
        return unicodedata.normalize("NFC", self.image.strip())

    @property
    def fingerprint(self) -> int:
        """Hash what the row says, which survives a spreadsheet's quoting and rounding."""
        said = {k: round(v, 3) if isinstance(v, float) else v for k, v in self.fields.items()}
        return hash(json.dumps(said, sort_keys=True))


class Layout(ABC):
    @abstractmethod
    def read(self, path: Path) -> Iterator[Row]:
        """Return a file's rows, and lay out further rows as that file does."""

    @abstractmethod
    def row(self, line: Line) -> Row: ...

    @abstractmethod
    def join(self, texts: Iterable[str]) -> Iterator[str]:
        """Yield the pieces of a whole file, given the texts of its rows."""


def layout_for(settings: Mapping[str, Any]) -> Layout:
    if settings["format"] in ("csv", "tsv"):
        extra = [column for column in ("match", "tags") if settings.get(column)]
        delimiter = "," if settings["format"] == "csv" else "\t"
        return Table(["image", "caption", "score", *extra], delimiter)
    return CocoResults() if settings["format"] == "coco" else JsonLines()


class JsonLines(Layout):
    def read(self, path: Path) -> Iterator[Row]:
        for number, text in enumerate(_text_lines(path), 1):
            fields = None
            with suppress(ValueError, RecursionError):
                fields = json.loads(text)
            if isinstance(fields, dict) and isinstance(fields.get("image"), str):
                yield Row(fields["image"], fields, text)
            elif not text.strip() or not is_ended(text):
                yield Row("", {}, text)
            else:
                raise unreadable_row(path, f"Line {number}")

    def row(self, line: Line) -> Row:
        fields = {name: value for name, value in line.items() if not name.startswith("_")}
        return Row(line["image"], fields, json_bytes(fields).decode())

    def join(self, texts: Iterable[str]) -> Iterator[str]:
        return (text if is_ended(text) else f"{text}\n" for text in texts)


class CocoResults(Layout):
    def read(self, path: Path) -> Iterator[Row]:
        items = parse_json("".join(_text_lines(path)).strip() or "[]", str(path))
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            raise unreadable_row(path, "Some")
        return map(self.row_of_item, items)

    def row(self, line: Line) -> Row:
        image_id = line.get("image_id", line["image"])
        return self.row_of_item({"image_id": image_id, "caption": line.get("caption")})

    @staticmethod
    def row_of_item(item: dict[str, Any]) -> Row:
        text = json.dumps(item, ensure_ascii=False).encode(errors="backslashreplace").decode()
        return Row(str(item.get("image_id", "")), item, f"{text}\n")

    def join(self, texts: Iterable[str]) -> Iterator[str]:
        separator = "[\n"
        for text in texts:
            yield separator + text.rstrip()
            separator = ",\n"
        yield "[]\n" if separator == "[\n" else "\n]\n"


class Table(Layout):
    """A table that a person has saved keeps their title rows, columns, delimiter and line ends."""

    def __init__(self, columns: list[str], delimiter: str) -> None:
        self._columns, self._delimiter, self._line_end = columns, delimiter, "\r\n"
        self._head = self._text(columns)

    def read(self, path: Path) -> Iterator[Row]:
        lines = _text_lines(path, keep_mark=True)
        top = list(islice(lines, MOST_TITLE_ROWS))
        if not "".join(top).strip():
            return iter(())
        for count, text in enumerate(top, 1):
            for delimiter in DELIMITERS:
                cells = text.lstrip("\ufeff").split(delimiter)
                columns = [cell.strip('" \t\r\n').lower() for cell in cells]
                if {"image", "caption"} <= set(columns):
                    self._columns, self._delimiter = columns, delimiter
                    self._line_end = text[len(text.rstrip("\r\n")) :] or self._line_end
                    self._head = "".join(top[:count]).rstrip("\r\n") + self._line_end
                    return self._rows(path, chain(top[count:], lines), count)
        raise InputError(
            f"{path} has lost its header. Name its columns `image` and `caption` again, or start "
            "again with --overwrite."
        )

    def _rows(self, path: Path, lines: Iterator[str], lines_above: int) -> Iterator[Row]:
        consumed: list[str] = []

        def recorded() -> Iterator[str]:
            for line in lines:
                consumed.append(line)
                yield line

        reader = csv.reader(recorded(), delimiter=self._delimiter, strict=True)
        try:
            for cells in reader:
                yield self._row_of_cells(cells, "".join(consumed))
                consumed.clear()
        except csv.Error as error:
            if len(consumed) > 1 or is_ended(consumed[0]):
                number = lines_above + reader.line_num - len(consumed) + 1
                raise unreadable_row(path, f"Line {number}", f" ({error})") from error
            yield Row("", {}, consumed[0])

    def row(self, line: Line) -> Row:
        shown = line | {"image": controls_as_symbols(line["image"])}
        if isinstance(line.get("tags"), list):
            shown["tags"] = ", ".join(line["tags"])
        cells = [
            escape_cell(value).encode(errors="backslashreplace").decode()
            if isinstance(value := shown.get(column, ""), str)
            else str(value)
            for column in self._columns
        ]
        return self._row_of_cells(cells, self._text(cells))

    def _row_of_cells(self, cells: list[str], text: str) -> Row:
        fields: dict[str, Any] = {}
        for number, cell in enumerate(cells):
            column = self._columns[number] if number < len(self._columns) else ""
            if not column or column in fields:
                column = f"column {number + 1}"
            if cell.strip():
                fields[column] = unescape_cell(cell)
        for column in ("score", "match"):
            with suppress(KeyError, ValueError):
                fields[column] = float(fields[column].replace(",", "."))
        return Row(fields.get("image", ""), fields, text)

    def _text(self, cells: list[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self._delimiter).writerow(cells)
        return text.getvalue().removesuffix("\r\n") + self._line_end

    def join(self, texts: Iterable[str]) -> Iterator[str]:
        yield self._head
        yield from (text if is_ended(text) else text + self._line_end for text in texts)


def is_ended(text: str) -> bool:
    return text.endswith(("\n", "\r"))


def unreadable_row(path: Path, place: str, reason: str = "") -> InputError:
    return InputError(
        f"{place} of {path} is not a row of captions{reason}. Mend or delete it to go on, or "
        "start again with --overwrite."
    )


def _text_lines(path: Path, keep_mark: bool = False) -> Iterator[str]:
    """Return a file's lines with their ends, and with `keep_mark` any byte order mark."""
    content = path.read_bytes() if path.exists() else b""
    encoding = json.detect_encoding(content)
    try:  # an incremental decoder leaves out half a character at the end, where a file was cut
        text = codecs.getincrementaldecoder(encoding)().decode(content)
    except UnicodeError as error:
        raise InputError(f"{path} was saved in another encoding. Save it as UTF-8.") from error
    mark = "\ufeff" if keep_mark and text and encoding != "utf-8" else ""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", mark + text))
