"""One reader for each format of captions. To add a format, write a reader and list it below.

A reader takes a `CaptionFile` and returns its records, or None if the file is in another format.
Sidecars are not one file, so `folders` finds them.
"""

from caption.data.formats import json_files, shards, tables
from caption.data.formats.records import CaptionFile, NotCaptionsError, ParsedFile

READERS = (
    shards.read_parquet,
    shards.read_tar,  # the rest are text
    json_files.read_json_lines,
    json_files.read_coco,
    json_files.read_image_map,
    json_files.read_record_list,  # refuses all other JSON, so JSON formats go above it
    shards.read_tar_list,
    tables.read_with_header,
    tables.read_token_file,
    tables.read_split_list,
    tables.read_without_header,
)


def read_file(file: CaptionFile) -> ParsedFile:
    """Read a file with the first of the `READERS` that recognizes it."""
    for read in READERS:
        if parsed := read(file):
            return parsed
    raise NotCaptionsError(
        f"{file.path} holds no captions: no line has an image's name and a caption, separated by "
        "a tab, comma, semicolon or pipe. For sidecar files, give their folder."
    )
