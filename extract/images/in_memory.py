"""Images that a program holds: PIL images, arrays, tensors, bytes and open files."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import IO, Any

import numpy as np
import torch
from PIL import Image

from extract.images.decode import Decoded, UnreadableImage, decode_bytes, decode_file, decode_image
from extract.images.resize import Resize
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName

Photo = PathName | Image.Image | np.ndarray | torch.Tensor | bytes | bytearray | IO[bytes]
_CHANNELS = 1, 3, 4


def is_one_photo(value: Any) -> bool:
    """Tell a photo from a collection of them, such as a list or an array with four axes."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim != 4
    single = isinstance(value, str | bytes | bytearray | Mapping) or _is_file(value)
    return single or not isinstance(value, Iterable)


def decode_photo(photo: Any, resizes: Sequence[Resize]) -> Decoded:
    """Decode any `Photo`, and resize it for every view. Raises `UnreadableImage`."""
    if isinstance(photo, str | PathLike):
        return decode_file(str(photo), resizes)
    if isinstance(photo, np.ndarray | torch.Tensor):
        photo = _from_array(photo)
    if isinstance(photo, Image.Image):
        return decode_image(photo, resizes)
    if _is_file(photo):
        if getattr(photo, "closed", False):
            raise UnreadableImage("the file is closed")
        if not isinstance(photo.read(0), bytes):
            raise UnreadableImage('it is open as text; open it with the mode "rb"')
        if not (photo := photo.read()):
            raise UnreadableImage("nothing is left to read in the file; rewind it with seek(0)")
    if not isinstance(photo, bytes | bytearray):
        raise InputError(
            f"A photo is a path, a PIL image, an array, a tensor, bytes or an open file, not "
            f"{type(photo).__name__}."
        )
    return decode_bytes(bytes(photo), resizes)


def _is_file(value: Any) -> bool:
    return hasattr(value, "read")


def _from_array(array: np.ndarray | torch.Tensor) -> Image.Image:
    """Where both ends of the shape could be the channels, a tensor has them first, and an array
    last. Floats run from 0 to 1, and integers over the range of 8 or 16 bits."""
    shape, axes = tuple(array.shape), [-1, 0]
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
        axes.reverse()
    if array.ndim == 2:
        array, axes = array[..., None], [-1]
    axis = next((at for at in axes if array.ndim == 3 and array.shape[at] in _CHANNELS), None)
    if axis is None or not array.size:
        raise UnreadableImage(f"its shape is {shape}, and not a picture of 1, 3 or 4 channels")
    top = 1 if array.dtype.kind in "bf" else 65_535 if array.dtype == np.uint16 else 255
    if not -0.01 * top <= array.min() <= array.max() <= 1.01 * top:
        raise UnreadableImage(
            f"its values run from {array.min():.3g} to {array.max():.3g}, where {array.dtype} must "
            f"run from 0 to {top}; divide by 255, or undo any normalisation"
        )
    pixels = np.rint(np.moveaxis(array, axis, -1) * np.float32(255 / top)).clip(0, 255)
    return Image.fromarray((pixels[..., 0] if pixels.shape[2] == 1 else pixels).astype(np.uint8))
