"""From the paths that `--captions` names to one set of captioned images."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from caption.data.caption_set import CaptionSet
from caption.data.columns import Columns
from caption.data.folders import METADATA, Folder
from caption.data.formats import read_file
from caption.data.joining import join_files
from caption.data.records import NotCaptionsError, ParsedFile
from caption.data.splits import split_in_name, split_named
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.files.parquet import is_parquet_name
from multiview_core.files.paths import PathName, as_paths
from multiview_core.files.tars import is_tar
from multiview_core.jobs.skipped import SKIPPED_NAME

log = logging.getLogger(__name__)

BY_NAME = Columns()


_CSV_HEADER = b"image,caption,score"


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
        encoding: str | None = None,
    ) -> "CaptionFiles":
        """Build it from the flags, or the keywords, of the same names."""
        columns = Columns(image_column, caption_column, encoding)
        return cls(as_paths(captions or ()), columns, None if split is None else split_named(split))

    @property
    def wanted(self) -> bool:
        """Whether a job that can do without captions was told to use some."""
        return bool(self.paths) or self.split is not None

    def read(self, keys: Iterable[str | int] = ()) -> CaptionSet:
        return read_captions(self.paths or [default_captions()], self.columns)

    def select(self, keys: list[str]) -> tuple[list[str], dict[str, int | str]]:
        """Return the keys to caption, in their order, and the ids that the files give them."""
        if not self.wanted:
            return keys, {}
        captions = self.read(keys)
        matched = captions.match(keys, report=False)
        ids = {key: image.id for key, image in matched.items() if image.id != image.name}
        chosen = set(keys if self.split is None else captions.split(matched, self.split))
        return [key for key in keys if key in chosen], ids


def read_captions(paths: Sequence[Path], columns: Columns = BY_NAME) -> CaptionSet:
    """Read caption files, split lists and folders, each recognized by its content."""
    paths = list({Path(path).resolve(): Path(path) for path in paths}.values())
    if not paths:
        raise InputError("No captions were given. Name a file or folder with --captions.")
    log.info("Reading captions from %s.", ", ".join(map(str, paths)))
    files = _read_paths(paths, columns)
    if len(files) == 1 and files[0].is_token_file:
        files += _split_lists_beside(files[0].path)
    if not (images := join_files(files)):
        raise InputError(f"There is no caption with a word in {', '.join(map(str, paths))}.")
    return CaptionSet(images)


def default_captions() -> Path:
    """Find the one `./captions*` file or folder, not counting what `caption-images` writes."""
    found = sorted(path for path in Path().glob("captions*") if SKIPPED_NAME not in path.name)
    outputs = [path.name for path in found if _is_results(path)]
    found = [path for path in found if not path.name.startswith(tuple(outputs))]
    if outputs and not found:
        raise InputError(
            f"{outputs[0]} was written by caption-images, so it is not taken for captions that "
            "people wrote. Name those with --captions, or name this file to use it all the same."
        )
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
    """Know an output by the notes that are hidden beside it, or else by its fields."""
    if path.with_name(f".{path.name}.settings.json").exists():
        return True
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        if (first := file.readline(1 << 16)).strip().removesuffix(b",match") == _CSV_HEADER:
            return True
        return isinstance(it := json.loads(first), dict) and {"image", "caption", "score"} <= {*it}
    return False


def _read_paths(paths: list[Path], columns: Columns) -> list[ParsedFile]:
    # train/ and val/ may each hold a 1.jpg, so names start from what the folders have in common.
    places = {
        path: (path if path.is_dir() else path.parent).resolve()
        for path in paths
        if path.is_dir() or path.name in METADATA or is_tar(path) or is_parquet_name(path)
    }
    common = os.path.commonpath(list(places.values())) if places else ""
    files = []
    for path in paths:
        if path not in places:
            files.append(read_file(path, columns))
            continue
        prefix = "".join(f"{part}/" for part in places[path].relative_to(common).parts)
        if path.is_dir():
            files += Folder(path, columns, prefix).read()
        elif path.name in METADATA:
            files.append(Folder(path.parent, columns, prefix).read_metadata(path.name))
        else:
            files.append(Folder(path.parent, columns, prefix).read_shard(path.name))
    return files


def _split_lists_beside(token_file: Path) -> list[ParsedFile]:
    lists = []
    for path in sorted(token_file.parent.glob("[!.]*.txt")):
        if path != token_file and split_in_name(path.stem):
            with suppress(NotCaptionsError):
                if (parsed := read_file(path, BY_NAME)).is_split_list:
                    lists.append(parsed)
    if lists:
        names = ", ".join(parsed.path.name for parsed in lists)
        log.info("Using the split lists beside %s: %s", token_file, names)
    return lists
