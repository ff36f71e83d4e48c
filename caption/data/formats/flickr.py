"""Flickr's token files, whose lines start with `a.jpg#0`, and split lists of one name a line."""

import re
from itertools import islice

from caption.data.formats import rows
from caption.data.formats.records import (
    CaptionRecord,
    NotCaptionsError,
    ParsedFile,
    TextFile,
    warn_of,
)
from caption.data.formats.split_names import split_in_name
from multiview_core.files.keys import is_image_name

# The groups are a quote, the name and the caption. Flickr8k-CN adds a language: a.jpg#zhc#0.
_TOKEN = re.compile(
    r'\s*+("?)([^\t,;|"]+?)(?:#[a-z]{2,3})?#\d+\1(?:\s*[\t,;|]|\s|\Z)(.*)', re.DOTALL
)


def read_token_file(file: TextFile) -> ParsedFile | None:
    head = list(islice(filter(str.strip, file.lines), rows.LOOK_AHEAD))
    if 2 * sum(map(_is_token_line, head)) < len(head):
        return None
    records, unusable, joined = [], [], []
    for number, cells in rows.read_rows(file.lines, "\t"):
        if match := _TOKEN.match("\t".join(cells)):
            caption = match[3] if len(cells) > 1 else rows.unquote(match[3])
            records.append(CaptionRecord(match[2], (caption,)))
            if len(cells) > 2:
                joined.append(f"line {number}")
        elif "".join(cells).strip(rows.DELIMITERS + " "):
            unusable.append(f"line {number}")
    warn_of(f"{file.path}: lines that don't start with NAME#NUMBER, left out", unusable)
    warn_of(f"{file.path}: {rows.EXTRA_CELLS}", joined)
    return ParsedFile(file.path, records, "tokens")


def _is_token_line(line: str) -> bool:
    match = _TOKEN.match(line)
    return match is not None and ("\t" in line or is_image_name(match[2]))


def read_split_list(file: TextFile) -> ParsedFile | None:
    delimiter = rows.guess_delimiter(file.lines)
    head = rows.first_rows(file.lines, delimiter)
    names = [cells[0].strip() for _, cells in head if len(cells) == 1]
    if 2 * sum(is_image_name(name) or " " not in name for name in names) <= len(head):
        return None
    if (split := split_in_name(file.path.stem)) is None:
        raise NotCaptionsError(
            f"{file.path} lists names but no captions. If it is a split list, put train, val or "
            "test in its file name."
        )
    names = [delimiter.join(cells).strip() for _, cells in rows.read_rows(file.lines, delimiter)]
    return ParsedFile(file.path, [CaptionRecord(name, split=split) for name in names], "split list")
