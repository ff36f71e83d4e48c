"""Joining the records of caption files and split lists by image, and counting what is left out."""

import logging
from collections import Counter
from pathlib import Path

from caption.data.caption_set import UNLISTED, CaptionSet
from caption.data.formats import records
from caption.data.formats.records import CaptionedImage, ParsedFile, warn_of
from caption.data.formats.shards import CHECKSUM
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

log = logging.getLogger(__name__)

_MISSING = {"nan", "NaN", "NULL", "#N/A"}  # how pandas, databases and spreadsheets write no value

_Images = dict[str, CaptionedImage]  # by name, and as yet without their captions


def join_files(files: list[ParsedFile]) -> list[CaptionedImage]:
    """Return the images that have a usable caption, or all of them if the files are only lists."""
    if all(file.kind.endswith("list") for file in files):
        return list(_gather_images(files).values())
    lists = [file for file in files if file.kind == "split list"]
    files = [file for file in files if file.kind != "split list"]
    _name_copies_alike(files)
    images = _gather_images(files)
    captions = _gather_captions(files, images)
    training = {name for file in lists for name in _apply_list(file, images)}
    _split_by_file(files, images, training)
    uncaptioned = [name for name in images if not captions[name]]
    warn_of("Images named without a usable caption, left out", uncaptioned)
    joined = [images[n]._replace(captions=tuple(texts)) for n, texts in captions.items() if texts]
    if joined:
        _report(joined)
    return joined


def _name_copies_alike(files: list[ParsedFile]) -> None:
    """Give an image that several Parquet files of one split embed the name that it has first."""
    names: dict[tuple[str | None, ...], str] = {}
    for file in files:
        for at, record in enumerate(file.records):
            if checksum := record.fields and record.fields.get(CHECKSUM):
                name = names.setdefault((checksum, file.named_split, record.split), record.name)
                file.records[at] = record.renamed(name)


def _gather_images(files: list[ParsedFile]) -> _Images:
    images: _Images = {}
    for file in files:
        for record in file.records:
            image = images.setdefault(record.name, CaptionedImage(record.name, record.id))
            if image.id == image.name != record.id:
                images[image.name] = image._replace(id=record.id)
            _assign(images, record.name, record.split, file.path)
    return images


def _gather_captions(files: list[ParsedFile], names: _Images) -> dict[str, list[str]]:
    captions: dict[str, list[str]] = {name: [] for name in names}
    empty, long, repeated, limit = [], [], [], records.MAX_CAPTION_CHARACTERS
    for file in files:
        records.refuse_markers(file.records, file.path)
        earlier = {record.name: tuple(captions[record.name]) for record in file.records}
        for record in file.records:
            for caption in map(str.strip, record.captions):
                if len(caption) > limit:
                    long.append(record.name)
                elif caption in _MISSING or not any(map(str.isalnum, caption)):
                    empty.append(record.name)
                elif caption in earlier[record.name]:
                    repeated.append(record.name)
                else:
                    captions[record.name].append(caption)
    warn_of("Captions that are empty or only punctuation, left out", empty)
    warn_of(f"Captions above the limit of {limit:,} characters, left out", long)
    warn_of("Captions that an earlier file has too, read once", repeated)
    return captions


def _assign(images: _Images, name: str, split: str | None, path: Path) -> None:
    if split and not images[name].split:
        images[name] = images[name]._replace(split=split)
    elif split and split != images[name].split:
        raise InputError(
            f"{name} is in two splits: {images[name].split}, and then {split} in {path}. "
            "Keep each image in one split, and give different images different names."
        )


def _apply_list(file: ParsedFile, images: _Images) -> list[str]:
    """Give the listed images their splits. If the list has training images, return them all."""
    listed = list(dict.fromkeys(record.name for record in file.records))
    if not (matched := CaptionSet(images.values()).pair(listed)):
        raise InputError(
            f"No image in the split list {file.path} has a caption. It names "
            f"{show_keys(listed)}; the captions are for {show_keys(images)}."
        )
    for record in file.records:
        if image := matched.get(record.name):
            _assign(images, image.name, record.split, file.path)
    warn_of(f"Images in {file.path} with no caption", [n for n in listed if n not in matched])
    has_training = any(record.split == "train" for record in file.records)
    return [image.name for image in matched.values() if has_training]


def _split_by_file(files: list[ParsedFile], images: _Images, listed: set[str]) -> None:
    """Split the remaining images by names such as train.json and val.json, if two are given.

    Where the `listed` images were picked from a file, the rest of that file is `UNLISTED`.
    """
    unsplit = {name for name, image in images.items() if not image.split} - listed
    are_named = len({file.named_split for file in files} - {None}) > 1
    for file in files:
        names = {record.name for record in file.records}
        split = file.named_split if are_named else None
        if split in (None, "train") and 2 * len(names & listed) > len(listed):
            split = UNLISTED
        for name in sorted(names & unsplit):
            _assign(images, name, split, file.path)


def _report(images: list[CaptionedImage]) -> None:
    ids = Counter(image.id for image in images)
    warn_of("Ids that several images share, matched by name only", [i for i in ids if ids[i] > 1])
    if len(images) > 2 and all(image.captions == images[0].captions for image in images):
        log.warning("Every image has the caption %.60r. Check the column.", images[0].captions[0])
    counts = [len(image.captions) for image in images]
    each = str(min(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    sizes = Counter(image.split or "with no split" for image in images)
    parts = ", ".join(f"{size} {split}" for split, size in sizes.most_common())
    log.info("Read %d captions of %d images, %s each: %s", sum(counts), len(images), each, parts)
