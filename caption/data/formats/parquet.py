"""Parquet tables, whose rows name their images or embed them."""

from dataclasses import replace
from pathlib import Path

from caption.data.formats.columns import ReadOptions
from caption.data.formats.json_files import objects
from caption.data.formats.records import NotCaptionsError, ParsedFile, read_records
from multiview_core.errors import InputError
from multiview_core.files.parquet import embedded_images, image_columns, open_parquet

CHECKSUM = "\0checksum"
"""This field is added to each row that embeds an image."""


def read_parquet(path: Path, options: ReadOptions, key: str) -> ParsedFile:
    """Read a table. An embedded image is named `key/NAME`, as it is when the file gives IMAGES."""
    try:
        with open_parquet(path) as table:
            heavy = image_columns(table)
            light = [name for name in table.schema_arrow.names if name not in heavy]
            rows = table.read(light).to_pylist()
            if heavy and options.image_column in (None, heavy[0]):
                options = replace(options, image_column=heavy[0])
                for row, (name, member) in zip(rows, embedded_images(table), strict=False):
                    row |= {heavy[0]: f"{key}/{name}", CHECKSUM: member.size and member.checksum}
    except InputError as error:
        raise NotCaptionsError(str(error)) from error
    if not rows:
        raise NotCaptionsError(f"{path} has no captions: it has no rows or no other column.")
    return read_records(path, options, objects(rows, f"{path}, row"))
