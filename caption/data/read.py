"""From the paths that `--captions` names to one set of captioned images."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from caption.data.caption_set import CaptionSet
from caption.data.folders import METADATA, Folder
from caption.data.formats.columns import ReadOptions
from caption.data.formats.json_files import CaptionMap, read_map
from caption.data.formats.records import ParsedFile, split_named, warn_of
from caption.data.joining import join_files
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys
from multiview_core.files.parquet import is_parquet_name
from multiview_core.files.paths import PathName
from multiview_core.files.tars import is_tar
from multiview_core.jobs.skipped import SKIPPED_NAME

log = logging.getLogger(__name__)

Captions = PathName | CaptionMap | Sequence[PathName | CaptionMap]

_OUTPUT_START = re.compile(
    rb'image[,\t]caption[,\t]score([,\t](match|tags))*\s*\Z|\{"image": .*"caption": .*"score": '
)


@dataclass(frozen=True)
class CaptionFiles:
    """The captions that a job was given, with the way to read them and the split to use."""

    sources: Sequence[Path | CaptionMap] = ()
    """With none, the one `./captions*` is read."""
    options: ReadOptions = field(default_factory=ReadOptions)
    split: str | None = None

    @classmethod
    def of(
        cls,
        captions: Captions | None,
        image_column: str | None = None,
        caption_column: str | None = None,
        split: str | None = None,
        encoding: str | None = None,
    ) -> "CaptionFiles":
        """Build it from the flags, or the keywords, of the same names."""
        if not all(isinstance(name, str | None) for name in (image_column, caption_column, split)):
            raise InputError("image_column, caption_column and split each take one name, as text.")
        try:
            "".encode(encoding or "utf-8")
        except (LookupError, TypeError):
            raise InputError(f"--encoding {encoding} is unknown. Try cp1252 or gbk.") from None
        options = ReadOptions(image_column, caption_column, encoding)
        return cls(_as_sources(captions), options, None if split is None else split_named(split))

    @property
    def wanted(self) -> bool:
        """Whether a job that can do without captions was told to use some."""
        return bool(self.sources) or self.split is not None

    def read(self, keys: Iterable[str | int] = ()) -> CaptionSet:
        """Read the captions. The images' `keys` tell which of a table's columns names them."""
        captions = self._read(list(keys))
        if not captions.images[0].captions:
            raise InputError(
                f"{show_keys(map(str, self.sources))} names images but has no captions. Give the "
                "caption file too, with another --captions."
            )
        return captions

    def select(self, keys: list[str]) -> tuple[list[str], dict[str, int | str]]:
        """Return the keys to caption, in their order, and the ids that the files give them.

        Those are the split's, or else the listed ones if the files list images without captions.
        """
        if not self.wanted:
            return keys, {}
        captions = self._read(keys)
        matched = captions.match(keys, report=False)
        ids = {key: image.id for key, image in matched.items() if image.id != image.name}
        if self.split:
            chosen = set(captions.split(matched, self.split))
            return [key for key in keys if key in chosen], ids
        if captions.images[0].captions:
            return keys, ids
        absent = set(captions.images).difference(matched.values())
        warn_of("Listed images that were not found", sorted(image.name for image in absent))
        return list(matched), ids

    def _read(self, keys: Sequence[str | int]) -> CaptionSet:
        sources = self.sources or [default_captions()]
        paths = {source.resolve(): source for source in sources if isinstance(source, Path)}
        origin = ", ".join(map(str, paths.values())) or "a dict"
        log.info("Reading captions from %s.", origin)
        files = _read_paths(list(paths.values()), replace(self.options, keys=keys))
        if len(files) == 1 and files[0].kind == "tokens":
            files += Folder(files[0].path.parent, self.options).split_lists()
        maps = [source for source in sources if isinstance(source, Mapping)]
        files += [read_map(Path("the dict of captions"), given.items()) for given in maps]
        for columns, file in {file.columns: file for file in files if file.columns}.items():
            log.info("%s: %s.", file.path, columns)
        if not (images := join_files(files)):
            raise InputError(f"There is no caption with a word in {origin}.")
        return CaptionSet(images)


def _as_sources(captions: object) -> list[Path | CaptionMap]:
    if isinstance(captions, Mapping):
        return [captions]
    if isinstance(captions, str | os.PathLike):
        return [Path(captions)]
    if isinstance(captions, list | tuple | None):
        return [source for item in captions or () for source in _as_sources(item)]
    raise InputError(f"captions takes paths or a dict of captions, not {captions!r:.60}.")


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
    if len(found) != 1:
        raise InputError(
            f"Expected one ./captions* file or folder, but found {show_keys(map(str, found))}. "
            "Name the captions with --captions; for x.txt beside x.jpg, name the images' folder."
        )
    return found[0]


def _is_results(path: Path) -> bool:
    """Know an output by the notes that are hidden beside it, or else by its fields."""
    if path.with_name(f".{path.name}.settings.json").exists():
        return True
    with suppress(OSError), path.open("rb") as file:
        return _OUTPUT_START.match(file.readline(1 << 16)) is not None
    return False


def _read_paths(paths: list[Path], options: ReadOptions) -> list[ParsedFile]:
    # train/ and val/ may each hold a 1.jpg, so names start from what the folders have in common.
    places = {
        path: (path if path.is_dir() else path.parent).resolve()
        for path in paths
        if path.is_dir() or path.name in METADATA or is_tar(path) or is_parquet_name(path)
    }
    common = os.path.commonpath(list(places.values())) if places else ""
    files = []
    for path in paths:
        parts = places[path].relative_to(common).parts if path in places else ()
        prefix = "".join(f"{part}/" for part in parts)
        if path.is_dir():
            files += Folder(path, options, prefix).read()
        else:
            files.append(Folder(path.parent, options, prefix).read_file(path.name))
    return files
