"""Images of more than 8 bits a sample, shown as a scientific viewer would show them.

A picture that uses at least a quarter of its type's usual range is scaled by that range. Any other
is stretched between its darkest and its brightest values, leaving out a few strays at each end.
"""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    PHOTOMETRIC_INTERPRETATION,
    SAMPLEFORMAT,
    SAMPLESPERPIXEL,
)

STRAYS = 0.001
_GDAL_NODATA = 42113
_USUAL_RANGES = {"F": (1, 255, 65535), "I": (255, 65535), "signed": (255, 32767)}
_KINDS = {1: "unsigned", 2: "signed", 3: "floating-point"}
_DEEP_COLOUR = re.compile(r"(RGB[AXa]?|LA|[RGBA]);16[BLN]")


def is_deep(image: Any) -> bool:
    """Tell from the header whether the samples are anything but unsigned bytes or less."""
    if image.mode.startswith(("I", "F")):
        return True
    if image.format == "TIFF":
        deep = max(_tag(image, BITSPERSAMPLE, 1)) > 8 or _tag(image, SAMPLEFORMAT, 1)[0] != 1
        return deep and image.mode in ("L", "RGB", "RGBA")
    return any(_DEEP_COLOUR.fullmatch(str(tile.args)) for tile in getattr(image, "tile", ()))


def load_deep(image: Any, reopen: Callable[[], Image.Image] | None = None) -> Image.Image:
    """Return a deep image in 8 bits. With `reopen`, dark colour gets its low bytes too."""
    bits = max(_tag(image, BITSPERSAMPLE, 16))
    if image.mode in ("RGB", "RGBA"):
        values = _load_bytes(image, low=False).astype(np.float32) * 257
        if reopen and np.quantile(values[..., :3], 1 - STRAYS) < 65535 / 4:
            values += _load_bytes(reopen(), low=True) - values / 257
        shown = _window(values[..., :3], (65535,))
        return Image.fromarray(np.dstack([shown, (values[..., 3:] / 257).astype(np.uint8)]))
    is_signed = _tag(image, SAMPLEFORMAT, 1)[0] == 2
    if getattr(image, "use_load_libtiff", False):  # Pillow swaps bytes that libtiff has swapped
        image.tile = [
            tile._replace(args=(tile.args[0].replace("B", "N"), *tile.args[1:]))
            for tile in image.tile
        ]
    samples = np.asarray(image)
    if image.format == "TIFF" and bits in (8, 32) and image.mode != "F":  # Pillow ignores the sign
        samples = samples.view(f"{'ui'[is_signed]}{bits // 8}")
    values = samples.astype(np.float32)
    values[values == np.float32(_tag(image, _GDAL_NODATA, "nan")[0])] = np.nan
    ranges = _USUAL_RANGES.get("signed" if is_signed else image.mode, (2**bits - 1,))
    shown = _window(values, ranges)
    white_is_zero = _tag(image, PHOTOMETRIC_INTERPRETATION, 1) == (0,)
    return Image.fromarray(255 - shown if white_is_zero else shown)


def load_jpeg2000(image: Image.Image, content: bytes) -> Image.Image:
    """Return a JPEG 2000 image that has several bands in 8 bits.

    Pillow rounds the brightest deep samples up to 256, which wraps to 0. Where the header claims
    8 bits, the codec clips instead, so a second reading tells those zeros from black.
    """
    start = content.index(b"\xff\x4f\xff\x51") + 42  # in SIZ: each band's sign and depth less 1
    depths = slice(start, start + 3 * len(image.getbands()), 3)
    if all(depth & 0x7F < 8 for depth in content[depths]):
        return image
    shallow = bytearray(content)
    shallow[depths] = bytes(depth & 0x80 | min(depth & 0x7F, 7) for depth in content[depths])
    values, clipped = np.array(image), np.asarray(Jpeg2KImageFile(io.BytesIO(shallow)))
    values[(values == 0) & (clipped >= 128)] = 255
    colour = values[..., :-1] if image.mode.endswith("A") else values
    colour[:] = _window(colour.astype(np.float32), (255,))
    return Image.frombytes(image.mode, image.size, values.tobytes())


def describe_samples(content: bytes) -> str | None:
    """Describe the samples of a TIFF that Pillow cannot read, if its header is sound."""
    with suppress(Exception):  # a damaged header may raise nearly any type
        file = io.BytesIO(content)
        tags = TiffImagePlugin.ImageFileDirectory_v2(content[: 16 if b"+" in content[:4] else 8])
        file.seek(tags.next)
        tags.load(file)
        kind = _KINDS.get(tags.get(SAMPLEFORMAT, (1,))[0], "complex")
        return (
            f"{tags.get(SAMPLESPERPIXEL, 1)} band(s) of {tags[BITSPERSAMPLE][0]}-bit {kind} samples"
        )
    return None


def _tag(image: Any, tag: int, default: object) -> tuple[Any, ...]:
    value = getattr(image, "tag_v2", {}).get(tag, default)
    return value if isinstance(value, tuple) else (value,)


def _load_bytes(image: Any, low: bool) -> np.ndarray:
    """Pillow keeps one byte of each 16-bit colour sample, which the byte order chooses."""
    little = image.format == "TIFF" and (image.use_load_libtiff or image.tag_v2.prefix == b"II")
    if low and image.tile[0].args == "LA;16B":  # grey with alpha has only one byte order
        image.tile = [image.tile[0]._replace(args="RGBA")]
        return np.asarray(image)[..., [1, 1, 1, 3]]
    for number, tile in enumerate(image.tile):
        layout, *rest = tile.args if isinstance(tile.args, tuple) else [tile.args]
        # The planes of an uncompressed TIFF come without a depth, and would be read as 8 bits.
        layout = f"{layout.partition(';')[0]};16{'L' if little != low else 'B'}"
        image.tile[number] = tile._replace(args=(layout, *rest) if rest else layout)
    return np.asarray(image)


def _window(values: np.ndarray, ranges: tuple[int, ...]) -> np.ndarray:
    known = values[np.isfinite(values)]
    known = known[:: 1 + known.size // 4_000_000] if known.size else np.zeros(1)
    low, high = np.quantile(known, [STRAYS, 1 - STRAYS], method="nearest")
    white = next((limit for limit in ranges if high <= limit), None)
    if white and low >= 0 and (high >= white / 4 or known.min() == known.max()):
        low, high = 0, white
    elif low == high:
        low, high = known.min(), known.max()
    scaled = (values - low) * (255 / (float(high) - float(low) or 1))
    return np.nan_to_num(scaled, posinf=0, neginf=0).clip(0, 255).round().astype(np.uint8)
