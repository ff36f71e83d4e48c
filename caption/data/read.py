"""Joining caption files and split lists into one set of captioned images."""

import json
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from caption.data.caption_set import CaptionedImage, CaptionSet
from caption.data.columns import Columns
from caption.data.folders import (
    METADATA,
    read_file,
    read_folder,
    read_metadata,
    read_shard,
    split_lists_beside,
)
from caption.data.source import MAX_CAPTION_CHARACTERS, Source
from caption.data.splits import split_named
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.files.paths import PathName, as_paths
from multiview_core.files.tars import is_tar
from multiview_core.jobs.skipped import SKIPPED_NAME

log = logging.getLogger(__name__)

BY_NAME = Columns()


@dataclass(slots=True)
class _Draft:
    id: int | str
    captions: list[str] = field(default_factory=list)
    split: str | None = None
    split_from: Path | None = None


@dataclass(frozen=True)
class CaptionFiles:
    """The caption files that a job was given, with the columns to read and the split to use."""

    paths: Sequence[Path] = ()
    """With none, the one `./captions*` is read."""
    columns: Columns = BY_NAME
    split: str | None = None

    @classmethod
    def of(
        cls,
        captions: PathName | Sequence[PathName] | None,
        image_column: str | None = None,
        caption_column: str | None = None,
        split: str | None = None,
    ) -> "CaptionFiles":
        """Build it from the flags, or the keywords, of the same names."""
        columns = Columns(image_column, caption_column)
        return cls(as_paths(captions or ()), columns, None if split is None else split_named(split))

    @property
    def wanted(self) -> bool:
        """Whether a job that can do without captions was told to use some."""
        return bool(self.paths) or self.split is not None

    def read(self) -> CaptionSet:
        return read_captions(self.paths or [default_captions()], self.columns)


def read_captions(paths: Sequence[Path], columns: Columns = BY_NAME) -> CaptionSet:
    """Read caption files, split lists and folders, each recognized by its content."""
    paths = list({Path(path).resolve(): Path(path) for path in paths}.values())
    if not paths:
        raise InputError("No captions were given. Name a file or folder with --captions.")
    sources = _read_sources(paths, columns)
    lists = [source for source in sources if source.is_split_list]
    files = [source for source in sources if not source.is_split_list]
    if not files:
        raise InputError(
            f"{lists[0].path} names images but has no captions. Give the caption file too, with "
            "another --captions."
        )
    drafts = _join(files)
    for source in lists:
        _apply_list(source, drafts)
    if not any(draft.split for draft in drafts.values()):
        _split_by_file(files, drafts)
    images = [
        CaptionedImage(name, draft.id, tuple(draft.captions), draft.split)
        for name, draft in drafts.items()
        if draft.captions
    ]
    if not images:
        raise InputError(f"There is no caption with a word in {', '.join(map(str, paths))}.")
    _report(images, [name for name, draft in drafts.items() if not draft.captions])
    return CaptionSet(images)


def default_captions() -> Path:
    """The one `./captions*` file or folder, not counting what `caption-images` writes."""
    found = sorted(path for path in Path().glob("captions*") if SKIPPED_NAME not in path.name)
    if len(found) > 1:
        outputs = [path.name for path in found if _is_results(path)]
        found = [path for path in found if not path.name.startswith(tuple(outputs))] or found
    if len(found) == 1:
        return found[0]
    if not found:
        raise InputError(
            "There is no ./captions* file or folder. Name one with --captions; for x.txt beside "
            "x.jpg, name the images' folder."
        )
    raise InputError(
        f"Several paths could hold the captions: {show_keys(map(str, found))}. Name each one "
        "that does with --captions."
    )


def _is_results(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            record = json.loads(file.readline(1 << 16))
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(record, dict) and {"image", "caption", "score"} <= record.keys()


def _read_sources(paths: list[Path], columns: Columns) -> list[Source]:
    # train/ and val/ may each hold a 1.jpg, so names start from what the folders have in common.
    folders = {
        path: (path if path.is_dir() else path.parent).resolve()
        for path in paths
        if path.is_dir() or path.name in METADATA or is_tar(path)
    }
    common = os.path.commonpath(list(folders.values())) if folders else ""
    sources = []
    for path in paths:
        if path in folders:
            prefix = "".join(f"{part}/" for part in folders[path].relative_to(common).parts)
            if path.is_dir():
                sources += read_folder(path, columns, prefix=prefix)
            else:
                read = read_metadata if path.name in METADATA else read_shard
                sources.append(read(path.parent, path.name, columns, prefix))
        else:
            sources.append(read_file(path, columns))
    alone = len(sources) == 1 and sources[0].is_token_file
    if alone and (lists := split_lists_beside(sources[0].path)):
        names = ", ".join(source.path.name for source in lists)
        log.info("Using the split lists beside %s: %s", sources[0].path, names)
        sources += lists
    return sources


def _join(files: list[Source]) -> dict[str, _Draft]:
    drafts: dict[str, _Draft] = {}
    empty, long, repeated = [], [], []
    for source in files:
        earlier: dict[str, int] = {}  # how many captions an image has from other files
        for entry in source.entries:
            draft = drafts.get(entry.name) or drafts.setdefault(entry.name, _Draft(entry.name))
            if entry.id is not None and draft.id == entry.name:
                draft.id = entry.id
            _assign(entry.name, draft, entry.split, source.path)
            known = draft.captions[: earlier.setdefault(entry.name, len(draft.captions))]
            for caption in map(str.strip, entry.captions):
                if len(caption) > MAX_CAPTION_CHARACTERS:
                    long.append(entry.name)
                elif not any(map(str.isalnum, caption)):
                    empty.append(entry.name)
                elif caption in known:
                    repeated.append(entry.name)
                else:
                    draft.captions.append(caption)
    _warn("Captions that are empty or only punctuation, left out", empty)
    _warn(f"Captions above the limit of {MAX_CAPTION_CHARACTERS:,} characters, left out", long)
    _warn("Captions that an earlier file has too, read once", repeated)
    return drafts


def _assign(name: str, draft: _Draft, split: str | None, path: Path) -> None:
    if split and draft.split not in (None, split):
        raise InputError(
            f"{name} is in two splits: {draft.split} in {draft.split_from}, and {split} in {path}. "
            "Keep each image in one split, and give different images different names."
        )
    if split:
        draft.split, draft.split_from = split, path


def _apply_list(source: Source, drafts: dict[str, _Draft]) -> None:
    listed = list(dict.fromkeys(entry.name for entry in source.entries))
    known = CaptionSet(CaptionedImage(name, draft.id, (), None) for name, draft in drafts.items())
    try:
        matched = known.match(listed, report=False)
    except InputError:
        raise InputError(
            f"No image in the split list {source.path} has a caption. It names "
            f"{show_keys(listed)}; the captions are for {show_keys(drafts)}."
        ) from None
    for entry in source.entries:
        if image := matched.get(entry.name):
            _assign(image.name, drafts[image.name], entry.split, source.path)
    _warn(f"Images in {source.path} with no caption", [n for n in listed if n not in matched])


def _split_by_file(files: list[Source], drafts: dict[str, _Draft]) -> None:
    """Names such as train.json and val.json give the split, but only by their contrast."""
    if len({source.named_split for source in files} - {None}) > 1:
        for source in files:
            for entry in source.entries:
                _assign(entry.name, drafts[entry.name], source.named_split, source.path)


def _report(images: list[CaptionedImage], uncaptioned: list[str]) -> None:
    _warn("Images named without a usable caption, left out", uncaptioned)
    ids = Counter(image.id for image in images)
    _warn("Ids that several images share, matched by name only", [i for i in ids if ids[i] > 1])
    counts = [len(image.captions) for image in images]
    each = str(min(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    sizes = Counter(image.split for image in images)
    parts = [f"{sizes[split]} {split}" for split in ("train", "val", "test") if sizes[split]]
    if parts and sizes[None]:
        parts.append(f"{sizes[None]} " + ("in no split" if sizes["train"] else "left for train"))
    log.info(
        "Read %d captions of %d images, %s each%s",
        *(sum(counts), len(images), each, f": {', '.join(parts)}" if parts else ""),
    )


def _warn(what: str, items: Sequence[object]) -> None:
    if items:
        log.warning("%s: %d (%s)", what, len(items), show_keys(dict.fromkeys(items)))
