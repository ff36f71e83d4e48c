"""Reading generated captions, one per image, in every format that `caption-images` writes.

This is stricter than reading references: a result that is lost or doubled changes the score.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from caption.data.columns import Columns
from caption.data.folders import visible_files
from caption.data.formats import json_files, parse_file, sidecars
from caption.data.records import MAX_CAPTION_CHARACTERS, NotCaptionsError, TextFile, warn_of
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.text import read_text

_Result = tuple[str | int, str, str]  # the image, its caption, and where in the file they stand

_FORMATS = (
    "Results are JSON Lines or CSV with `image` and `caption`, a JSON list with `image_id` and "
    "`caption`, or a folder of .txt files."
)


def read_results(path: Path, whole_sidecars: bool = False) -> dict[str | int, str]:
    """Return each image's caption, by key or COCO id. A file's format is told from its content.

    Each line of a sidecar is a caption, unless `whole_sidecars` joins them.
    """
    path = Path(path)
    results: dict[str | int, str] = {}
    found = _read_folder(path, whole_sidecars) if path.is_dir() else _read_file(path)
    for image, caption, where in found:
        if image in results:
            raise InputError(
                f"{where} has a second caption for {image!r}, but results have one per image. "
                "Remove one; or, if these are the references, give them with --captions."
            )
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise InputError(
                f"{where} has a caption of {len(caption):,} characters for {image!r}, above the "
                f"limit of {MAX_CAPTION_CHARACTERS:,}."
            )
        results[image] = caption
    if not results:
        raise InputError(f"{path} holds no results. {_FORMATS}")
    return results


def _read_file(path: Path) -> Iterator[_Result]:
    file = TextFile(path, read_text(path), Columns())
    if json_files.is_json_lines(file):
        items = json_files.json_lines(file)
    elif file.json is not None and not json_files.read_image_map(file):
        listed = file.json if isinstance(file.json, list) else [file.json]
        items = json_files.objects(listed, f"{path}, record")
    else:
        return _read_table(file)
    return (_read_object(item, where) for where, item in items)


def _read_object(item: dict[str, Any], where: str) -> _Result:
    fields = [field for field, value in item.items() if value is not None]
    found = Columns().find(fields)
    if found is None or len(found.captions) != 1:
        raise InputError(
            f"{where} needs an image and one caption, but has {show_keys(fields)}. {_FORMATS}"
        )
    image, caption = item[fields[found.image]], item[fields[found.captions[0]]]
    if not isinstance(caption, str):
        raise InputError(f"{where} needs one caption as text, but has {caption!r:.60}.")
    return json_files.identifier(image, where), caption, where


def _read_table(file: TextFile) -> Iterator[_Result]:
    try:
        records = parse_file(file).records
    except NotCaptionsError as error:  # whose advice is about references
        first = file.text.strip().partition("\n")[0]
        message = f"{file.path} holds no results: it starts {first!r:.80}. {_FORMATS}"
        raise InputError(message) from error
    has_names = any(is_image_name(record.name) for record in records)
    notes = []  # such as a spreadsheet's row of totals
    for name, captions, *_ in records:
        if has_names and not is_image_name(name) and not any(captions):
            notes.append(name)
        elif len(captions) != 1:
            raise InputError(f"{file.path} has {len(captions)} captions for {name!r}. {_FORMATS}")
        else:
            yield name, captions[0].strip(), str(file.path)
    warn_of(f"{file.path}: rows with no image or caption, left out", notes)


def _read_folder(folder: Path, whole: bool) -> Iterator[_Result]:
    """`x.txt` is the result for the `x.jpg` beside it, or for `x` if the images are elsewhere."""
    files = sorted(visible_files(folder))
    texts = sidecars.by_stem(files)
    pairs = sidecars.pair_sidecars(files) or texts
    warn_of("Text files beside no image, left out", sorted({*texts.values()} - {*pairs.values()}))
    for record in sidecars.read_sidecars(folder, pairs, whole=whole):
        for caption in record.captions:
            yield record.name, caption, str(folder / pairs[record.name])
