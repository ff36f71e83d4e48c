"""Choosing which of a folder's files hold its captions, and naming images by their place in it."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from caption.data.formats import read_file, sidecars
from caption.data.formats.columns import ReadOptions
from caption.data.formats.parquet import read_parquet
from caption.data.formats.records import CaptionRecord, NotCaptionsError, ParsedFile, warn_of
from caption.data.formats.rows import names_images
from caption.data.formats.split_names import SPLITS, split_in_name
from caption.data.formats.webdataset import read_tar
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.files.parquet import is_parquet_name
from multiview_core.files.tars import is_tar_name
from multiview_core.files.text import read_text
from multiview_core.files.walking import walk_files
from multiview_core.jobs.skipped import SKIPPED_NAME

log = logging.getLogger(__name__)

METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".token")
# What ships beside the captions of COCO and Flickr8k: huge, or the same captions lemmatized.
_COMPANIONS = re.compile(r"(instances|person_keypoints)_.*\.json|.*\.lemma\.token\.txt")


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
        paired = set(sidecars.pair_sidecars(files).values())
        candidates = [file for file in files if _is_candidate(file) and file not in paired]
        top = self._read_each(candidates, lambda file: read_file(self.path / file, self.options))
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
        return chosen + lists

    def read_placed(self, file: str) -> ParsedFile:
        """Read a metadata file or a shard, whose images are named by its place in the folder."""
        key, path = self.prefix + file, self.path / file
        if path.name in METADATA:
            parsed, place = read_file(path, self.options), key.removesuffix(path.name)
            parsed.records = [record.renamed(place + record.name) for record in parsed.records]
        else:
            parsed = (read_parquet if is_parquet_name(file) else read_tar)(path, self.options, key)
        parsed.named_split = _folder_split(key) or split_in_name(path.stem)
        return parsed

    def _choose(self, files: list[str], top: list[ParsedFile]) -> list[ParsedFile]:
        """Choose metadata files, or else whichever other kind describes more images."""
        pairs = sidecars.choose_sidecars(self.path, files)
        tables = [parsed for parsed in top if parsed.kind in ("captions", "tokens")]
        passing_over = f"{self.path} holds captions in more than one form. Files passed over"
        if metadata := [file for file in files if file.rpartition("/")[2] in METADATA]:
            warn_of(passing_over, [*pairs.values(), *(parsed.path.name for parsed in tables)])
            return [self.read_placed(file) for file in metadata]
        # img2dataset writes a Parquet file beside each tar, with the same captions.
        shards = list(filter(is_tar_name, files)) or list(filter(is_parquet_name, files))
        tars = self._read_each(shards, self.read_placed)
        in_tables = {record.name for parsed in tables for record in parsed.records}
        if tables and len(in_tables) >= len(pairs) + sum(len(tar.records) for tar in tars):
            warn_of(passing_over, [*pairs.values(), *(tar.path.name for tar in tars)])
            return tables
        warn_of(passing_over, [parsed.path.name for parsed in tables])
        if not pairs and not tars:
            return self._read_sidecars(self._lone_sidecars(files, top))
        for file in filter(self.passed.__contains__, shards):
            log.warning("Left out: %s", self.passed[file])
        return self._read_sidecars(pairs) + tars

    def _read_each(
        self, files: Iterable[str], read: Callable[[str], ParsedFile]
    ) -> list[ParsedFile]:
        found = []
        for file in files:
            try:
                found.append(read(file))
            except NotCaptionsError as error:
                self.passed[file] = str(error)
        return found

    def _lone_sidecars(self, files: list[str], top: list[ParsedFile]) -> dict[str, str]:
        """Pair `x` with `x.txt`, if the folder has one text file for each image but no images."""
        listed = {parsed.path.name for parsed in top}
        pairs = sidecars.by_stem(file for file in files if file not in listed)
        texts = (read_text(self.path / file, self.options.encoding) for file in pairs.values())
        if len(pairs) < 2 or any(map(names_images, texts)):
            return {}
        for file in pairs.values():
            self.passed.pop(file, None)
        return pairs

    def _read_sidecars(self, pairs: dict[str, str]) -> list[ParsedFile]:
        by_split: dict[str | None, list[CaptionRecord]] = {}
        for record in sidecars.read_sidecars(self.path, pairs, self.options):
            name = self.prefix + record.name
            by_split.setdefault(_folder_split(name), []).append(record.renamed(name))
        are_splits = None not in by_split  # beside cat/ and dog/, train/ is no split
        return [
            ParsedFile(self.path, records, named_split=split if are_splits else None)
            for split, records in by_split.items()
        ]


def visible_files(folder: Path) -> list[str]:
    return [file for file in walk_files(folder) if not file.rpartition("/")[2].startswith(".")]


def _is_candidate(file: str) -> bool:
    is_other = file in METADATA or file.endswith(SKIPPED_NAME) or _COMPANIONS.fullmatch(file)
    return "/" not in file and file.lower().endswith(_SUFFIXES) and not is_other


def _folder_split(path: str) -> str | None:
    top, slash, _ = path.partition("/")
    return SPLITS.get(top.lower()) if slash else None
