"""Parquet tables, whose rows name their images or embed them."""

from pathlib import Path

from caption.data.columns import Columns
from caption.data.formats.json_files import objects, read_records
from caption.data.records import NotCaptionsError, ParsedFile, TextFile
from multiview_core.errors import InputError
from multiview_core.files.parquet import image_columns, image_names, open_parquet


def read_parquet(path: Path, columns: Columns, key: str) -> ParsedFile:
    """Read a table. An embedded image is named `key/NAME`, as it is when the file gives IMAGES."""
    try:
        with open_parquet(path) as table:
            heavy = image_columns(table)
            embedded = next(iter(heavy), None)
            rows = table.read(
                [it for it in table.schema_arrow.names if it not in heavy]
            ).to_pylist()
            names = image_names(table, embedded) if embedded else []
    except InputError as error:
        raise NotCaptionsError(str(error)) from error
    if embedded and columns.image in (None, embedded):
        rows = [row | {embedded: f"{key}/{name}"} for row, name in zip(rows, names, strict=False)]
        columns = Columns(embedded, columns.caption)
    if not rows:
        raise NotCaptionsError(
            f"{path} has no captions, because it has no rows or no other column."
        )
    return read_records(TextFile(path, "", columns), objects(rows, f"{path}, row"))
