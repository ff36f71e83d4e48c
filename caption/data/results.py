"""Reading generated captions, one per image, in every format that `caption-images` writes.

This is stricter than reading references: a result that is lost or doubled changes the score.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from caption.data.columns import Columns
from caption.data.json_files import looks_like_json
from caption.data.source import MAX_CAPTION_CHARACTERS, NotCaptionsError
from caption.data.tables import read_table
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.text import parse_json, read_text
from multiview_core.files.walking import walk_files

log = logging.getLogger(__name__)

_Result = tuple[str | int, str, str]  # the image, its caption, and where in the file they stand

# Our CSV files have an apostrophe before what a spreadsheet would run as a formula.
_FORMULA_GUARD = re.compile(r"\A'(?=[=+\-@])")
_FORMATS = (
    "Results are JSON Lines or CSV with `image` and `caption`, a JSON list with `image_id` and "
    "`caption`, or a folder of .txt files."
)


def read_results(path: Path) -> dict[str | int, str]:
    """Each image's caption, by key or COCO id. A file's format is told from its content."""
    path = Path(path)
    results: dict[str | int, str] = {}
    for image, caption, where in _read_sidecars(path) if path.is_dir() else _read_file(path):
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
    text = read_text(path)
    if not text.strip():
        return
    if not looks_like_json(text):
        yield from _read_table(path, text)
        return
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    first = lines[0][1].strip()
    if first.startswith("{") and first.endswith("}"):
        for number, line in lines:
            where = f"{path}, line {number}"
            yield _read_record(parse_json(line, where), where)
    else:
        data = parse_json(text, str(path))
        for number, record in enumerate(data if isinstance(data, list) else [data], 1):
            yield _read_record(record, f"{path}, record {number}")


def _read_record(record: Any, where: str) -> _Result:
    if not isinstance(record, dict):
        raise InputError(f"{where} is not a JSON object but {record!r:.60}. {_FORMATS}")
    fields = [field for field, value in record.items() if value is not None]
    layout = Columns().find(fields)
    if layout is None or len(layout.captions) != 1:
        raise InputError(
            f"{where} needs an image and one caption, but has {show_keys(fields)}. {_FORMATS}"
        )
    image, caption = record[fields[layout.image]], record[fields[layout.captions[0]]]
    if isinstance(image, float) and image.is_integer():
        image = int(image)
    if type(image) not in (str, int) or image == "":
        raise InputError(f"{where} needs an image's name or id, but has {image!r:.60}.")
    if not isinstance(caption, str):
        raise InputError(f"{where} needs one caption as text, but has {caption!r:.60}.")
    return image, caption, where


def _read_table(path: Path, text: str) -> Iterator[_Result]:
    try:
        entries = read_table(path, text, Columns()).entries
    except NotCaptionsError as error:  # whose advice is about references
        first = text.strip().partition("\n")[0]
        raise InputError(f"{path} holds no results: it starts {first!r:.80}. {_FORMATS}") from error
    if any(is_image_name(entry.name) for entry in entries):
        notes = {it.name for it in entries if not (is_image_name(it.name) or any(it.captions))}
        if notes:  # such as a spreadsheet's row of totals
            log.warning("%s: rows with no image or caption, left out: %s", path, show_keys(notes))
            entries = [entry for entry in entries if entry.name not in notes]
    for entry in entries:
        if len(entry.captions) != 1:
            raise InputError(
                f"{path} has {len(entry.captions)} captions for {entry.name!r}, but results have "
                f"one per image. {_FORMATS}"
            )
        cells = entry.name, entry.captions[0].strip()
        image, caption = (_FORMULA_GUARD.sub("", cell) for cell in cells)
        yield image, caption, str(path)


def _read_sidecars(folder: Path) -> Iterator[_Result]:
    """`x.txt` is the result for the `x.jpg` beside it, or for `x` if the images are elsewhere."""
    files = sorted(file for file in walk_files(folder) if file.rpartition("/")[2][0] != ".")
    texts = {file[:-4]: file for file in files if file.lower().endswith(".txt")}
    sidecars = {
        image: file
        for image in filter(is_image_name, files)
        if (file := texts.get(image) or texts.get(image.rpartition(".")[0]))
    } or texts
    used = set(sidecars.values())
    if others := [file for file in texts.values() if file not in used]:
        log.warning("Text files beside no image, left out: %d (%s)", len(others), show_keys(others))
    if sharing := len(sidecars) - len(used):
        log.warning("Images that share a sidecar with another, as x.png with x.jpg: %d", sharing)
    for image, file in sidecars.items():
        for line in list(filter(str.strip, read_text(folder / file).split("\n"))) or [""]:
            yield image, line.strip(), str(folder / file)
