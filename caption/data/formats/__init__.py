"""One reader for each format of captions. To add a format, write a reader and list it below.

A reader takes a `TextFile` and returns its records, or None if the file is in another format.
Sidecars, tars and Parquet files are not single text files, so they are known by their names.
"""

import re
from pathlib import Path

from caption.data.formats import flickr, json_files, parquet, tables, webdataset
from caption.data.formats.columns import ReadOptions
from caption.data.formats.records import NotCaptionsError, ParsedFile, TextFile
from caption.data.formats.split_names import split_in_name
from multiview_core.files.parquet import is_parquet_name
from multiview_core.files.text import read_text

_MARKUP = re.compile(r"\s*<[?!]?[A-Za-z][^<>]*>\s*<")

READERS = (
    json_files.read_json_lines,
    json_files.read_coco,
    json_files.read_image_map,
    json_files.read_record_list,  # refuses all other JSON, so JSON formats go above it
    webdataset.read_tar_list,
    tables.read_with_header,
    flickr.read_token_file,
    flickr.read_split_list,
    tables.read_without_header,
)


def read_file(path: Path, options: ReadOptions) -> ParsedFile:
    if is_parquet_name(path):
        return parquet.read_parquet(path, options, path.name)
    return parse_file(TextFile(path, read_text(path, options.encoding), options))


def parse_file(file: TextFile) -> ParsedFile:
    """Read a file with the first of the `READERS` that recognizes its content."""
    if not file.text or file.text.isspace():
        raise NotCaptionsError(f"{file.path} is empty.")
    if _MARKUP.match(file.text):
        raise NotCaptionsError(
            f"{file.path} is XML or HTML, which is not read. Export CSV or JSON."
        )
    for read in READERS:
        if parsed := read(file):
            parsed.named_split = split_in_name(file.path.stem)
            return parsed
    raise NotCaptionsError(
        f"{file.path} holds no captions: no line has an image's name and a caption, separated by "
        "a tab, comma, semicolon or pipe. For sidecar files, give their folder."
    )
