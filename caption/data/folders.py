"""Reading one path: a file by its content, a folder by what it holds."""

import logging
import re
from pathlib import Path

from caption.data.columns import Columns
from caption.data.json_files import looks_like_json, read_json_captions
from caption.data.source import Entry, NotCaptionsError, Source
from caption.data.splits import SPLITS, split_in_name
from caption.data.tables import names_images, read_table
from caption.data.tar_files import lists_tars, read_listed_tars, read_tar
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.tars import is_tar_name
from multiview_core.files.text import read_text
from multiview_core.files.walking import walk_files
from multiview_core.jobs.skipped import SKIPPED_NAME

log = logging.getLogger(__name__)

METADATA = ("metadata.jsonl", "metadata.csv")
_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".token")
# What ships beside the captions of COCO and Flickr8k: huge, or the same captions lemmatized.
_COMPANIONS = re.compile(r"(instances|person_keypoints)_.*\.json|.*\.lemma\.token\.txt")


def read_file(path: Path, columns: Columns) -> Source:
    text = read_text(path)
    if not text or text.isspace():
        raise NotCaptionsError(f"{path} is empty.")
    if looks_like_json(text):
        source = read_json_captions(path, text, columns)
    else:
        source = (read_listed_tars if lists_tars(text) else read_table)(path, text, columns)
    source.named_split = split_in_name(path.stem)
    return source


def split_lists_beside(token_file: Path) -> list[Source]:
    sources = []
    for path in sorted(token_file.parent.glob("*.txt")):
        if path != token_file and not path.name.startswith(".") and split_in_name(path.stem):
            try:
                sources.append(read_file(path, Columns()))
            except NotCaptionsError:
                continue
    return [source for source in sources if source.is_split_list]


def read_folder(folder: Path, columns: Columns, *, prefix: str = "") -> list[Source]:
    """The folder's metadata files, else its caption files or else its sidecars and tars, and its
    split lists.

    Images that are named by their place in the folder get `prefix` before that name.
    """
    files = [file for file in walk_files(folder) if file.rpartition("/")[2][0] != "."]
    sidecars = _pair_sidecars(files)
    metadata = [file for file in files if file.rpartition("/")[2] in METADATA]
    others = [file for file in files if file not in sidecars and _is_candidate(file)]
    sources, passed = _read_files(folder, others, columns)
    lists = [source for source in sources if source.is_split_list]
    tables = [source for source in sources if not source.is_split_list]
    in_tables = len({entry.name for source in tables for entry in source.entries})
    tars, closed = ([], {}) if metadata else _read_tars(folder, files, columns, prefix)
    in_tars = sum(len(source.entries) for source in tars)

    if metadata:
        chosen = [read_metadata(folder, file, columns, prefix) for file in metadata]
    elif tables and in_tables >= len(sidecars) + in_tars:
        chosen = tables
    else:
        if not sidecars and not tars:
            sidecars = _lone_sidecars(folder, files, lists)
            passed = {file: reason for file, reason in passed.items() if file not in sidecars}
        chosen = _read_sidecars(folder, sidecars, prefix) + tars
        sidecars, tars = {}, []
        for reason in closed.values() if chosen else ():
            log.warning("Left out: %s", reason)
    passed = closed | passed
    if not chosen and not lists:
        raise InputError(
            f"{folder} holds no captions: no caption file at its top, no metadata.jsonl or "
            f"metadata.csv, and no x.txt beside an x.jpg. {next(iter(passed.values()), '')}".strip()
        )
    if passed:
        log.info("%s: files with no captions: %d (%s)", folder, len(passed), show_keys(passed))
    unused = [*sidecars, *(it.path.name for it in tars + ([] if chosen is tables else tables))]
    if unused:
        log.warning(
            "%s holds captions in more than one form. Passing over %d files (%s).",
            *(folder, len(unused), show_keys(unused)),
        )
    return chosen + lists


def read_metadata(folder: Path, file: str, columns: Columns, prefix: str) -> Source:
    """A metadata file, whose names are relative to its own folder."""
    source = read_file(folder / file, columns)
    place = prefix + file[: file.rfind("/") + 1]
    if place:
        source.entries = [
            entry._replace(name=place + entry.name, id=None if entry.id == entry.name else entry.id)
            for entry in source.entries
        ]
    source.named_split = _folder_split(place)
    return source


def read_shard(folder: Path, file: str, columns: Columns, prefix: str) -> Source:
    source = read_tar(folder / file, columns, prefix + file)
    source.named_split = _folder_split(prefix + file) or split_in_name(source.path.stem)
    return source


def _is_candidate(file: str) -> bool:
    return (
        "/" not in file
        and file.lower().endswith(_SUFFIXES)
        and file not in METADATA
        and not file.endswith(SKIPPED_NAME)
        and not _COMPANIONS.fullmatch(file)
    )


def _read_files(
    folder: Path, files: list[str], columns: Columns
) -> tuple[list[Source], dict[str, str]]:
    """The files that hold captions or splits, and for each of the others the reason."""
    sources, passed = [], {}
    for file in files:
        try:
            sources.append(read_file(folder / file, columns))
        except NotCaptionsError as error:
            passed[file] = str(error)
    return sources, passed


def _read_tars(
    folder: Path, files: list[str], columns: Columns, prefix: str
) -> tuple[list[Source], dict[str, str]]:
    """As `_read_files`, for the tars at any depth."""
    sources, passed = [], {}
    for file in filter(is_tar_name, files):
        try:
            sources.append(read_shard(folder, file, columns, prefix))
        except NotCaptionsError as error:
            passed[file] = str(error)
    return sources, passed


def _pair_sidecars(files: list[str]) -> dict[str, list[str]]:
    """Each `x.txt` or `x.jpg.txt` with the images that it describes."""
    texts = {file[:-4]: file for file in files if file.lower().endswith(".txt")}
    sidecars: dict[str, list[str]] = {}
    for image in filter(is_image_name, files):
        if text := texts.get(image) or texts.get(image.rpartition(".")[0]):
            sidecars.setdefault(text, []).append(image)
    return sidecars


def _lone_sidecars(folder: Path, files: list[str], lists: list[Source]) -> dict[str, list[str]]:
    """The files of a folder that has one `x.txt` per image, but the images elsewhere."""
    listed = {source.path.name for source in lists}
    texts = [file for file in files if file.lower().endswith(".txt") and file not in listed]
    if len(texts) < 2 or any(names_images(read_text(folder / file)) for file in texts):
        return {}
    return {file: [file[:-4]] for file in texts}


def _read_sidecars(folder: Path, sidecars: dict[str, list[str]], prefix: str) -> list[Source]:
    if shared := [file for file, images in sidecars.items() if len(images) > 1]:
        log.warning(
            "%s: sidecars that several images share, such as %s: %d (%s). Each gets its captions.",
            *(folder, " and ".join(sidecars[shared[0]]), len(shared), show_keys(shared)),
        )
    by_split: dict[str | None, list[Entry]] = {}
    for file, images in sidecars.items():
        captions = tuple(filter(str.strip, read_text(folder / file).split("\n"))) or ("",)
        entries = by_split.setdefault(_folder_split(prefix + file), [])
        entries.extend(Entry(prefix + image, captions) for image in images)
    if None in by_split:  # beside cat/ and dog/, train/ is no split
        return [Source(folder, [entry for entries in by_split.values() for entry in entries])]
    return [Source(folder, entries, named_split=split) for split, entries in by_split.items()]


def _folder_split(path: str) -> str | None:
    top, slash, _ = path.partition("/")
    return SPLITS.get(top.lower()) if slash else None
