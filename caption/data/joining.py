"""Joining the records of caption files and split lists by image, and counting what is left out."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from caption.data.caption_set import UNLISTED, CaptionedImage, CaptionSet
from caption.data.formats.parquet import CHECKSUM
from caption.data.formats.records import MAX_CAPTION_CHARACTERS, ParsedFile, refuse_markers, warn_of
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

log = logging.getLogger(__name__)

_MISSING = {"nan", "NaN", "NULL", "#N/A"}  # how pandas, databases and spreadsheets write no value


@dataclass(slots=True)
class _Draft:
    id: int | str
    captions: list[str] = field(default_factory=list)
    split: str | None = None
    split_from: Path | None = None


def join_files(files: list[ParsedFile]) -> list[CaptionedImage]:
    """Return the images that have a usable caption, or all of them if the files are only lists."""
    if all(file.kind.endswith("list") for file in files):
        listed = _gather(files).items()
        return [CaptionedImage(name, draft.id, (), draft.split) for name, draft in listed]
    lists = [file for file in files if file.kind == "split list"]
    files = [file for file in files if file.kind != "split list"]
    _name_copies_alike(files)
    drafts = _gather(files)
    training = {name for file in lists for name in _apply_list(file, drafts)}
    _split_by_file(files, drafts, training)
    images = [
        CaptionedImage(name, draft.id, tuple(draft.captions), draft.split)
        for name, draft in drafts.items()
        if draft.captions
    ]
    if images:
        _report(images, [name for name, draft in drafts.items() if not draft.captions])
    return images


def _name_copies_alike(files: list[ParsedFile]) -> None:
    """Give an image that several Parquet files of one split embed the name that it has first."""
    names: dict[tuple[str | None, ...], str] = {}
    for file in files:
        for at, record in enumerate(file.records):
            if checksum := record.fields and record.fields.get(CHECKSUM):
                name = names.setdefault((checksum, file.named_split, record.split), record.name)
                file.records[at] = record.renamed(name)


def _gather(files: list[ParsedFile]) -> dict[str, _Draft]:
    drafts: dict[str, _Draft] = {}
    empty, long, repeated = [], [], []
    for file in files:
        refuse_markers((text for record in file.records for text in record.captions), file.path)
        earlier: dict[str, int] = {}  # how many captions an image has from other files
        for record in file.records:
            draft = drafts.get(record.name) or drafts.setdefault(record.name, _Draft(record.name))
            if record.id is not None and draft.id == record.name:
                draft.id = record.id
            _assign(record.name, draft, record.split, file.path)
            known = draft.captions[: earlier.setdefault(record.name, len(draft.captions))]
            for caption in map(str.strip, record.captions):
                if len(caption) > MAX_CAPTION_CHARACTERS:
                    long.append(record.name)
                elif caption in _MISSING or not any(map(str.isalnum, caption)):
                    empty.append(record.name)
                elif caption in known:
                    repeated.append(record.name)
                else:
                    draft.captions.append(caption)
    warn_of("Captions that are empty or only punctuation, left out", empty)
    warn_of(f"Captions above the limit of {MAX_CAPTION_CHARACTERS:,} characters, left out", long)
    warn_of("Captions that an earlier file has too, read once", repeated)
    return drafts


def _assign(name: str, draft: _Draft, split: str | None, path: Path) -> None:
    if split and draft.split not in (None, split):
        raise InputError(
            f"{name} is in two splits: {draft.split} in {draft.split_from}, and {split} in {path}. "
            "Keep each image in one split, and give different images different names."
        )
    if split:
        draft.split, draft.split_from = split, path


def _apply_list(file: ParsedFile, drafts: dict[str, _Draft]) -> list[str]:
    """Give the listed images their splits. If the list has training images, return them all."""
    listed = list(dict.fromkeys(record.name for record in file.records))
    known = CaptionSet(CaptionedImage(name, draft.id, (), None) for name, draft in drafts.items())
    if not (matched := known.pair(listed)):
        raise InputError(
            f"No image in the split list {file.path} has a caption. It names "
            f"{show_keys(listed)}; the captions are for {show_keys(drafts)}."
        )
    for record in file.records:
        if image := matched.get(record.name):
            _assign(image.name, drafts[image.name], record.split, file.path)
    warn_of(f"Images in {file.path} with no caption", [n for n in listed if n not in matched])
    has_training = any(record.split == "train" for record in file.records)
    return [image.name for image in matched.values() if has_training]


def _split_by_file(files: list[ParsedFile], drafts: dict[str, _Draft], listed: set[str]) -> None:
    """Split the remaining images by names such as train.json and val.json, if two are given.

    Where the `listed` images were picked from a file, the rest of that file is `UNLISTED`.
    """
    unsplit = {name for name, draft in drafts.items() if not draft.split} - listed
    are_named = len({file.named_split for file in files} - {None}) > 1
    for file in files:
        names = {record.name for record in file.records}
        split = file.named_split if are_named else None
        if split in (None, "train") and 2 * len(names & listed) > len(listed):
            split = UNLISTED
        for name in sorted(names & unsplit):
            _assign(name, drafts[name], split, file.path)


def _report(images: list[CaptionedImage], uncaptioned: list[str]) -> None:
    warn_of("Images named without a usable caption, left out", uncaptioned)
    ids = Counter(image.id for image in images)
    warn_of("Ids that several images share, matched by name only", [i for i in ids if ids[i] > 1])
    if len(images) > 2 and all(image.captions == images[0].captions for image in images):
        log.warning("Every image has the caption %.60r. Check the column.", images[0].captions[0])
    counts = [len(image.captions) for image in images]
    each = str(min(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    sizes = Counter(image.split or "with no split" for image in images)
    parts = ", ".join(f"{size} {split}" for split, size in sizes.most_common())
    log.info("Read %d captions of %d images, %s each: %s", sum(counts), len(images), each, parts)
