"""From a file's bytes to the upright RGB image that a viewer would show.

This also runs in other people's programs, so it changes none of Pillow's global settings.
"""

import io
import os
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import HeifImageFile, get_file_mimetype

from extract.images.depth import describe_samples, is_deep, load_deep, load_jpeg2000
from extract.images.listing import FOREIGN_SUFFIX, RAW_SUFFIX, SIGNATURE
from extract.images.location import parse_location, source_file
from extract.images.resize import Resize
from extract.store.record import SourceFile, content_hash
from multiview_core.errors import InputError
from multiview_core.files.parquet import is_parquet_name, read_embedded

MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2 << 30
REDUCED_SHORT_SIDE = 720
"""A large JPEG is decoded at the smallest scale that keeps this. The scale depends on no view,
so a view's features do not depend on which others run beside it."""

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "PSD")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(Exception):
    """The message is the reason that goes into the list of skipped images."""


@dataclass(frozen=True, eq=False)
class Decoded:
    source: SourceFile
    height: int
    """The height and width are those of the upright original."""
    width: int
    pixels: dict[Resize, np.ndarray]


def open_upright(path: str | Path) -> Image.Image:
    """Return the whole image, upright and in RGB. Raises `UnreadableImage`."""
    return _decode(read_file(path)[0], reduced=False)[0]


def decode_file(path: str, resizes: Sequence[Resize]) -> Decoded:
    """Decode a file once, and resize it for every view. Raises `UnreadableImage`."""
    content, source = read_file(path)
    return replace(decode_bytes(content, resizes), source=source)


def decode_bytes(content: bytes, resizes: Sequence[Resize]) -> Decoded:
    """Do as `decode_file` does, for the content of a file."""
    reducible = [resize for resize in resizes if resize.reduced_decoding]
    image, (width, height) = _decode(content, reduced=bool(reducible))
    whole = image if image.size == (width, height) else None
    pixels = {}
    for resize in dict.fromkeys(resizes):
        target = resize.target(width, height)
        if resize in reducible and target[0] <= image.width and target[1] <= image.height:
            pixels[resize] = resize.apply(image, target)
        else:
            whole = whole or _decode(content, reduced=False)[0]
            pixels[resize] = resize.apply(whole, target)
    return Decoded(SourceFile(), height, width, pixels)


def decode_image(image: Image.Image, resizes: Sequence[Resize]) -> Decoded:
    """Do as `decode_file` does, for an image that is already in memory."""
    try:
        image.load()
    except (OSError, ValueError) as error:
        raise UnreadableImage(f"it is truncated, damaged or closed: {error}") from error
    if 0 in image.size:
        raise UnreadableImage("it has no pixels")
    image = _as_seen(image, _orientation(image))
    pixels = {resize: resize.apply(image, resize.target(*image.size)) for resize in resizes}
    return Decoded(SourceFile(), image.height, image.width, pixels)


def read_file(location: str | Path) -> tuple[bytes, SourceFile]:
    """Read the bytes of a file, or of a tar's member, whose time is that of the tar."""
    path, suffix, member = parse_location(str(location))
    try:
        with open(path, "rb", opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableImage("it is not a regular file")
            if (status.st_size if member is None else member.size) > MAX_FILE_BYTES:
                raise UnreadableImage(f"the file is above the limit of {MAX_FILE_BYTES >> 30} GiB")
            if member and is_parquet_name(path):
                content = read_embedded(path, member)
            else:
                content = file.read() if member is None else member.read(file)
    except OSError as error:
        raise UnreadableImage(f"it cannot be read: {error.strerror}") from error
    except InputError as error:
        raise UnreadableImage(str(error).rstrip(".")) from error
    if not content:
        raise UnreadableImage("the file is empty")
    # Pillow would take many of these for TIFFs, and decode only their thumbnails.
    if RAW_SUFFIX.fullmatch(suffix):
        raise UnreadableImage("camera raw files are not supported; export it as JPEG or TIFF")
    if FOREIGN_SUFFIX.fullmatch(suffix) and not SIGNATURE.match(content):
        raise UnreadableImage(f"{suffix} files are not supported; export it as PNG or TIFF")
    return content, source_file(len(content), status, _digest(content))


def _digest(content: bytes) -> str:
    """Hash a file. As the store's format has it, a deep image's hash covers its stretching."""
    with suppress(Exception):  # decoding will say what is wrong
        if not content.startswith(b"\xff\xd8") and is_deep(_open(content)):
            return content_hash(content + b"stretched")
    return content_hash(content)


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a named pipe called x.jpg would hang the job


def _decode(content: bytes, *, reduced: bool) -> tuple[Image.Image, tuple[int, int]]:
    """Return the image, perhaps at a reduced scale, and the size of the upright original."""
    try:
        try:
            return _load(content, reduced)
        except (OSError, SyntaxError, ValueError):
            if (bare := _without_metadata(content)) == content:
                raise
            return _load(bare, reduced)
    except UnreadableImage:
        raise
    except Image.DecompressionBombError as error:
        reason = f"it is above this program's limit, PIL.Image.MAX_IMAGE_PIXELS: {error}"
        raise UnreadableImage(reason) from error
    except UnidentifiedImageError as error:
        if samples := describe_samples(content):
            reason = f"this kind of TIFF, with {samples}, is not supported; export it as PNG"
            raise UnreadableImage(reason) from error
        raise UnreadableImage("it is not an image in a supported format, or is damaged") from error
    except MemoryError as error:
        raise UnreadableImage("decoding it ran out of memory") from error
    except Exception as error:  # Pillow's plugins raise nearly every type on damaged input
        raise UnreadableImage(f"it is truncated or damaged: {error}") from error


def _open(content: bytes) -> Image.Image:
    """Read the header as `Image.open` does, but without its global limit or a registered HEIF."""
    Image.init()
    heif = (HeifImageFile, lambda start: get_file_mimetype(start).startswith("image/hei"))
    for plugin, accepts in [heif, *(Image.OPEN[name] for name in _FORMATS if name in Image.OPEN)]:
        if accepts and accepts(content[:16]) is True:
            with suppress(SyntaxError):
                return plugin(io.BytesIO(content), "")
    raise UnidentifiedImageError


def _load(content: bytes, reduced: bool) -> tuple[Image.Image, tuple[int, int]]:
    image = _open(content)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"its {width}×{height} pixels are above the limit of {MAX_PIXELS:,}")
    is_jpeg = image.format in ("JPEG", "MPO")
    if reduced and is_jpeg:
        image.draft(None, (REDUCED_SHORT_SIDE, REDUCED_SHORT_SIDE))
    shown = load_deep(image, lambda: _open(content)) if is_deep(image) else image
    if image.format == "JPEG2000" and len(image.getbands()) > 1:
        shown = load_jpeg2000(image, content)
    image.load()
    # Read after loading: the TIFF and HEIF plugins turn the image, and then clear the tag.
    orientation = _orientation(image)
    seen = _as_seen(shown, orientation)
    if not is_jpeg:
        return seen, seen.size
    return seen, (height, width) if orientation >= 5 else (width, height)


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # broken EXIF beside sound pixels
        image.load()
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
            return int(orientation)
    return 1


def _as_seen(image: Image.Image, orientation: int) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = load_deep(image)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError, OSError):  # a broken profile beside sound pixels
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            image = converted or image
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _without_metadata(content: bytes) -> bytes:
    """Strip a PNG or a JPEG of its profile and notes, since Pillow refuses damage in those."""
    kept, position = [], 0
    if content.startswith(b"\x89PNG"):
        kept, position = [content[:8]], 8
        while position + 8 <= len(content):
            length, kind = struct.unpack_from(">I4s", content, position)
            if kind not in (b"iCCP", b"eXIf", b"iTXt", b"tEXt", b"zTXt"):
                kept.append(content[position : position + length + 12])
            position += length + 12
    elif content.startswith(b"\xff\xd8"):
        kept, position = [content[:2]], 2
        while position + 4 <= len(content):
            marker, length = struct.unpack_from(">HH", content, position)
            if not 0xFFE0 <= marker <= 0xFFEF:
                break
            if marker not in (0xFFE1, 0xFFE2, 0xFFED):
                kept.append(content[position : position + length + 2])
            position += length + 2
    return b"".join([*kept, content[position:]])
