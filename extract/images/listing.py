"""From the IMAGES arguments (files, folders, tars, Parquet and list files) to keyed image files."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from extract.images.location import member_location, parse_location, stamp_of
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.parquet import is_parquet_name, list_embedded
from multiview_core.files.paths import listed_paths, walk_files
from multiview_core.files.tars import COMPRESSED, Member, is_tar, is_tar_name, read_contents
from multiview_core.files.text import read_text

log = logging.getLogger(__name__)

RAW_SUFFIX = re.compile(r"\.(arw|cr[23]|dng|nef|nrw|orf|pef|raf|rw2|srw)", re.IGNORECASE)
FOREIGN_SUFFIX = re.compile(
    r"\.(jxl|dcm|dicom|tga|exr|hdr|fits?|nii|czi|nd2|lif|svs|ndpi|pcx|dds|qoi|xcf|svg|eps|jxr)",
    re.IGNORECASE,
)
_NEVER_IMAGES = (".csv", ".db", ".json", ".jsonl", ".md", ".tsv", ".txt", ".xml", ".xmp")
SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP"
    rb"|....ftyp(hei[cxms]|hev[cx]|m[is]f1|avi[fs])",
    re.DOTALL,
)


class ImageFile(NamedTuple):
    key: str
    path: str
    """This is what `decode_file` takes: a file's path, or the location of a tar's member. It is a
    string because a million `Path` objects are slow and large."""

    @property
    def in_archive(self) -> bool:
        return "\0" in self.path

    def size(self) -> int | None:
        """Return the image's present size in bytes, or None if it is not there."""
        return found.size if (found := stamp_of(self.path)) else None

    def absolute(self) -> "ImageFile":
        """Return the same image, for a process with another working folder."""
        file, mark, member = self.path.partition("\0")
        return ImageFile(self.key, f"{Path(file).absolute()}{mark}{member}")


def list_images(sources: Sequence[Path], exclude: str | Sequence[str] = ()) -> list[ImageFile]:
    """List every image in a stable order, and unreadable ones too, to be reported later.

    A glob in `exclude` leaves out the images whose key, file name or folder it matches.
    """
    if not sources:
        raise InputError("No images were given.")
    found: dict[str, ImageFile] = {}
    for source in sources:
        for image in _images_in(source):
            first = found.setdefault(image.key, image)
            if first is image:
                continue
            one, other = (Path(parse_location(file.path)[0]) for file in (first, image))
            if os.path.realpath(one) != os.path.realpath(other):
                raise InputError(
                    f"{one} and {other} would both have the key {image.key!r}. Give a folder "
                    "that holds both, or a list file, so that their keys differ."
                )
    if not found:
        others = [entry.name for source in sources if source.is_dir() for entry in source.iterdir()]
        seen = f" It holds {show_keys(sorted(others))}." if others else ""
        raise InputError(f"There are no images in {', '.join(map(str, sources))}.{seen}")
    images = list(found.values())
    for glob in [exclude] if isinstance(exclude, str) else exclude:
        images = _without(images, glob)
    return images


def _without(images: list[ImageFile], glob: str) -> list[ImageFile]:
    pattern = f"*/{glob.removeprefix('./').strip('/')}/*"
    kept = [image for image in images if not fnmatchcase(f"/{image.key}/", pattern)]
    keys = show_keys(image.key for image in images)
    if not kept:
        raise InputError(f"--exclude {glob!r} leaves out every image: {keys}.")
    if len(kept) == len(images):
        log.warning("--exclude %r matches no image. Their keys are %s.", glob, keys)
    else:
        log.info(
            "--exclude %r leaves out %d of %d images.", glob, len(images) - len(kept), len(images)
        )
    return kept


def _images_in(source: Path) -> Iterator[ImageFile]:
    if source.is_dir():
        yield from _images_below(source)
    elif not source.exists():
        raise InputError(f"{source} does not exist. Give images, folders, tars or a list file.")
    elif is_parquet_name(source):
        if not (images := _embedded(str(source), source.name)):
            raise InputError(f"{source} has no images in a column of {{bytes, path}}.")
        yield from images
    elif is_tar(source):
        yield from _members(str(source), source.name, named=True)
    elif source.is_file() and _is_image(source.name, str(source)):
        yield ImageFile(source.name, str(source))
    else:
        # A line that is not UTF-8 may hold the very bytes of a file's name.
        for key, path in listed_paths(source, read_text(source, errors="surrogateescape")):
            yield from _members(path, key) if is_tar_name(key) else [ImageFile(key, path)]


def _images_below(folder: Path) -> Iterator[ImageFile]:
    for key in walk_files(folder, strict=False):
        path = f"{folder}/{key}"
        if is_tar_name(key):
            yield from _members(path, key)
        elif is_parquet_name(key):
            try:
                yield from _embedded(path, key)
            except InputError as error:  # it may be a table that holds no images
                log.warning("%s Any images in it are left out.", error)
        elif key.endswith("/") or _is_image(key, path):  # reading a folder fails, and is reported
            yield ImageFile(key, path)


def _members(tar: str, key: str, *, named: bool = False) -> Iterator[ImageFile]:
    """A tar is keyed like a folder. What it has lost is listed under the tar's own key."""
    members, problem = read_contents(tar)
    if named and problem == COMPRESSED:
        raise InputError(f"{tar}: {COMPRESSED}.")
    for name, member in members.items():
        if _is_image(name, tar, member):
            yield ImageFile(f"{key}/{name}", member_location(tar, name, member))
    if problem:
        yield ImageFile(key, member_location(tar, "", Member(problem=problem)))


def _embedded(file: str, key: str) -> list[ImageFile]:
    members = list_embedded(file).items()
    return [ImageFile(f"{key}/{name}", member_location(file, "", row)) for name, row in members]


def _is_image(name: str, path: str, member: Member | None = None) -> bool:
    """Tell an image by its suffix or its first bytes. Unsupported ones count, to be reported."""
    suffix = name[name.rfind(".") :].lower()
    if is_image_name(name) or RAW_SUFFIX.fullmatch(suffix) or FOREIGN_SUFFIX.fullmatch(suffix):
        return True
    try:
        if suffix in _NEVER_IMAGES or not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            head = file.read(16) if member is None else member.read(file, 16)
    except (OSError, InputError):
        return False
    return SIGNATURE.match(head) is not None
