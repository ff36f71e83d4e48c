"""Reading generated captions, one per image, in every format that `caption-images` writes.

This is stricter than reading references: a result that is lost or doubled changes the score.
"""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from caption.data.folders import visible_files
from caption.data.formats import columns, json_files, parse_file, records, sidecars
from caption.data.formats.columns import ReadOptions, Record
from caption.data.formats.records import MAX_CAPTION_CHARACTERS, TextFile, warn_of
from caption.data.formats.values import identifier
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.paths import PathName
from multiview_core.files.text import read_text

_FORMATS = (
    "Results are JSON Lines or CSV with `image` and `caption`, a JSON list with `image_id` and "
    "`caption`, or a folder of .txt files."
)


class _Result(NamedTuple):
    image: str | int
    caption: Any
    where: str
    fields: Record | None = None


def read_results(
    source: PathName | Mapping[Any, str], whole_sidecars: bool = False
) -> dict[str | int, str]:
    """Return each image's caption, by key or COCO id. A file's format is told from its content.

    Each line of a sidecar is a caption, unless `whole_sidecars` joins them.
    """
    results: dict[str | int, str] = {}
    for image, caption, where, _ in _read(source, whole_sidecars):
        if image in results:
            raise InputError(
                f"{where} has a second caption for {image!r}, but results have one per image. "
                "Remove one; or, if these are the references, give them with --captions."
            )
        if not isinstance(caption, str):
            raise InputError(f"{where} needs one caption as text, but has {caption!r:.60}.")
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise InputError(
                f"{where} has a caption of {len(caption):,} characters for {image!r}, above the "
                f"limit of {MAX_CAPTION_CHARACTERS:,}."
            )
        results[image] = caption
    origin = "the dict of results" if isinstance(source, Mapping) else source
    if not results:
        raise InputError(f"{origin} holds no results. {_FORMATS}")
    records.refuse_markers(results.values(), origin)
    return results


def read_result_fields(path: Path) -> dict[str | int, Record]:
    """Return all the fields of each result, such as its `tags`. A table's cells are text."""
    return {result.image: result.fields or {} for result in _read(path, whole_sidecars=True)}


def _read(source: object, whole_sidecars: bool) -> Iterator[_Result]:
    if isinstance(source, Mapping):
        return (_Result(identifier(key, "A result"), source[key], repr(key)) for key in source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"results takes a path or a dict of captions, not {source!r:.60}.")
    if (path := Path(source)).is_dir():
        return _read_folder(path, whole_sidecars)
    file = TextFile(path, read_text(path), ReadOptions())
    if json_files.is_json_lines(file):
        return _read_objects(json_files.json_lines(file))
    if file.json is None or json_files.read_image_map(file):
        return _read_table(file)
    listed = file.json if isinstance(file.json, list) else [file.json]
    return _read_objects(json_files.objects(listed, f"{path}, record"))


def _read_objects(rows: records.Rows) -> Iterator[_Result]:
    rows = list(rows)
    image_columns = columns.image_columns([row for _, row in rows], ReadOptions())
    for where, row in rows:
        fields = tuple(field for field, value in row.items() if value is not None)
        images = columns.images_at(row, image_columns, where)
        texts = columns.caption_columns(fields, None)
        if len(images) != 1 or len(texts) != 1:
            raise InputError(
                f"{where} needs an image and one caption, but has {show_keys(fields)}. {_FORMATS}"
            )
        yield _Result(images[0], row[texts[0]], where, row)


def _read_table(file: TextFile) -> Iterator[_Result]:
    try:
        rows = parse_file(file).records
    except records.NotCaptionsError as error:  # whose advice is about references
        first = file.text.strip().partition("\n")[0]
        message = f"{file.path} holds no results: it starts {first!r:.80}. {_FORMATS}"
        raise InputError(message) from error
    has_names = any(is_image_name(row.name) for row in rows)
    notes = []  # such as a spreadsheet's row of totals
    for name, captions, _, _, fields in rows:
        if has_names and not is_image_name(name) and not any(captions):
            notes.append(name)
        elif len(captions) != 1:
            raise InputError(f"{file.path} has {len(captions)} captions for {name!r}. {_FORMATS}")
        else:
            yield _Result(name, captions[0].strip(), str(file.path), fields)
    warn_of(f"{file.path}: rows with no image or caption, left out", notes)


def _read_folder(folder: Path, whole: bool) -> Iterator[_Result]:
    """`x.txt` is the result for the `x.jpg` beside it, or for `x` if the images are elsewhere."""
    files = sorted(visible_files(folder))
    texts = sidecars.by_stem(files)
    pairs = sidecars.pair_sidecars(files) or texts
    warn_of("Text files beside no image, left out", sorted({*texts.values()} - {*pairs.values()}))
    options = ReadOptions(caption_column=sidecars.WHOLE if whole else None)
    for record in sidecars.read_sidecars(folder, pairs, options):
        for caption in record.captions:
            yield _Result(record.name, caption, str(folder / pairs[record.name]))
