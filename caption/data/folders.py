"""Choosing which of a folder's files hold its captions, and naming images by their place in it."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from caption.data.formats import read_file, records, sidecars
from caption.data.formats.columns import ReadOptions
from caption.data.formats.records import SPLITS, CaptionFile, NotCaptionsError, ParsedFile, warn_of
from multiview_core.errors import InputError
from multiview_core.files.keys import IMAGE_SUFFIX, show_keys
from multiview_core.files.parquet import is_parquet_name
from multiview_core.files.paths import walk_files
from multiview_core.files.tars import is_tar_name
from multiview_core.files.text import read_text
from multiview_core.jobs.skipped import SKIPPED_NAME

log = logging.getLogger(__name__)

METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".token")
# What ships beside the captions of COCO and Flickr8k: huge, or the same captions lemmatized.
_COMPANIONS = re.compile(r"(instances|person_keypoints)_.*\.json|.*\.lemma\.token\.txt")
# A line or a cell that ends in an image's name marks a table, as no mere caption does.
_IMAGE_CELL = re.compile(IMAGE_SUFFIX + r'(#\d+)?"? *([\t,;|]|$)', re.IGNORECASE | re.MULTILINE)


@dataclass
class Folder:
    path: Path
    options: ReadOptions
    prefix: str = ""
    """This goes before the name of each image that is named by its place in the folder."""
    passed: dict[str, str] = field(default_factory=dict)
    """This gives the reason for each file that turned out to hold no captions."""

    def read(self) -> list[ParsedFile]:
        """Read the folder's split lists, and the one kind of captions that it is taken to hold."""
        files = visible_files(self.path)
        if (suffix := self.options.caption_column) in sidecars.SUFFIXES:
            return self._read_sidecars(sidecars.pair_sidecars(files, suffix)) + self.split_lists()
        paired = set(sidecars.pair_sidecars(files).values())
        top = self._read_each(file for file in files if _is_candidate(file) and file not in paired)
        lists = [parsed for parsed in top if parsed.kind == "split list"]
        chosen = self._choose(files, top)
        if not chosen and not lists:
            reason = next(reversed(self.passed.values()), "")
            raise InputError(
                f"{self.path} holds no captions: no caption file at its top, no metadata.jsonl or "
                f"metadata.csv, and no x.txt beside an x.jpg. {reason}".strip()
            )
        if self.passed:
            log.info("%s: files with no captions: %s", self.path, show_keys(self.passed))
        if chosen and all(record.split for parsed in chosen for record in parsed.records):
            names = [parsed.path.name for parsed in lists]
            warn_of(f"{self.path}: the captions give every split. Split lists passed over", names)
            return chosen
        return chosen + lists

    def split_lists(self) -> list[ParsedFile]:
        """Read only the split lists at the folder's top."""
        texts = sorted(self.path.glob("[!.]*.txt"))
        top = self._read_each(text.name for text in texts if records.split_in_name(text.stem))
        if lists := [parsed for parsed in top if parsed.kind == "split list"]:
            log.info("Using the split lists %s.", ", ".join(str(parsed.path) for parsed in lists))
        return lists

    def read_file(self, file: str) -> ParsedFile:
        """Read one file. The images of a metadata file or a shard are named by its place."""
        key, path = self.prefix + file, self.path / file
        place = key.removesuffix(path.name) if path.name in METADATA else ""
        parsed = read_file(CaptionFile(path, self.options, key.removeprefix(place)))
        if place:
            parsed.records = [record.renamed(place + record.name) for record in parsed.records]
        parsed.named_split = _folder_split(key) or records.split_in_name(path.stem)
        return parsed

    def _choose(self, files: list[str], top: list[ParsedFile]) -> list[ParsedFile]:
        """Choose the form of captions that has all those of the others."""
        metadata = [file for file in files if file.rpartition("/")[2] in METADATA]
        # img2dataset writes a Parquet file beside each tar, with the same captions.
        shards = list(filter(is_tar_name, files)) or list(filter(is_parquet_name, files))
        shards = [file for file in shards if file not in metadata]
        forms = [
            list(map(self.read_file, metadata)),
            [parsed for parsed in top if parsed.kind in ("captions", "tokens")],
            self._read_sidecars(sidecars.choose_sidecars(self.path, files))
            + self._read_each(shards),
        ]
        if not (present := list(filter(None, forms))):
            return self._read_sidecars(self._lone_sidecars(files, top))
        chosen = max(present, key=lambda form: _texts(form).total())
        if any(form is not chosen and _texts(form) - _texts(chosen) for form in present):
            paths = (form[0].path for form in present)
            names = ["sidecars" if path == self.path else str(path) for path in paths]
            raise InputError(
                f"{self.path} holds different captions in {' and '.join(names)}. Name the files "
                "to read with --captions, or choose the sidecars with --caption-column .txt (or "
                ".caption)."
            )
        for file in filter(self.passed.__contains__, shards if chosen is forms[-1] else ()):
            log.warning("Left out: %s", self.passed[file])
        return chosen

    def _read_each(self, files: Iterable[str]) -> list[ParsedFile]:
        found = []
        for file in files:
            try:
                found.append(self.read_file(file))
            except NotCaptionsError as error:
                self.passed[file] = str(error)
        return found

    def _lone_sidecars(self, files: list[str], top: list[ParsedFile]) -> dict[str, str]:
        """Pair `x` with `x.txt`, if the folder has one text file for each image but no images."""
        listed = {parsed.path.name for parsed in top}
        pairs = sidecars.by_stem(file for file in files if file not in listed)
        texts = (read_text(self.path / file, self.options.encoding) for file in pairs.values())
        if len(pairs) < 2 or any(map(_IMAGE_CELL.search, texts)):
            return {}
        self.passed.clear()
        return pairs

    def _read_sidecars(self, pairs: dict[str, str]) -> list[ParsedFile]:
        found = sidecars.read_sidecars(self.path, pairs, self.options)
        found = [record.renamed(self.prefix + record.name) for record in found]
        if not all(_folder_split(record.name) for record in found):  # beside cat/, train/ is none
            return [ParsedFile(self.path, found)]
        groups = groupby(found, lambda record: _folder_split(record.name))
        return [ParsedFile(self.path, list(group), named_split=split) for split, group in groups]


def visible_files(folder: Path) -> list[str]:
    return [file for file in walk_files(folder) if not file.rpartition("/")[2].startswith(".")]


def _texts(files: Iterable[ParsedFile]) -> Counter[str]:
    images = (record for file in files for record in file.records)
    return Counter(text.strip() for image in images for text in image.captions if text.strip())


def _is_candidate(file: str) -> bool:
    is_other = file in METADATA or file.endswith(SKIPPED_NAME) or _COMPANIONS.fullmatch(file)
    return "/" not in file and file.lower().endswith(_SUFFIXES) and not is_other


def _folder_split(path: str) -> str | None:
    top, slash, _ = path.partition("/")
    return SPLITS.get(top.lower()) if slash else None
