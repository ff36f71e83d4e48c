"""How a view wants its images resized. Decoding workers run this, so it needs no torch."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from multiview_core.errors import InputError

MIN_SIDE = 32
"""A sliver of an image is stretched to this, which is the stride of the coarsest backbones."""
MAX_SIDE = 4096

ImageSize = int | tuple[int, int]
"""One number is the view's own measure: a square's side for a backbone, the short side for a
detector. A width and a height squash every image to that shape."""

Method = Literal["bilinear", "bicubic", "opencv-bilinear"]

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def parse_image_size(text: str) -> ImageSize:
    found = re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.strip().lower())
    sides = [int(side) for side in found.groups() if side] if found else []
    if not sides or not all(MIN_SIDE <= side <= MAX_SIDE for side in sides):
        raise InputError(
            f"An image size is PIXELS or WIDTHxHEIGHT, from {MIN_SIDE} to {MAX_SIDE}, not {text!r}."
        )
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


@dataclass(frozen=True)
class Resize:
    size: ImageSize
    """This is the short side, or an exact width and height."""
    long_side: int = 0
    """Where `size` is the short side, the long side may reach at most this."""
    method: Method = "bicubic"
    """Pillow's filters antialias and give uint8. `opencv-bilinear` is `cv2.resize` by a factor on
    float input, as Caffe's detectors call it: it does not antialias, and gives float32."""
    reduced_decoding: bool = True
    """If true, a large JPEG may be decoded at a half, a quarter or an eighth of its size."""

    def target(self, width: int, height: int) -> tuple[int, int]:
        """Return an original's new width and height, rounded as detectron2 or OpenCV does."""
        if not isinstance(self.size, int):
            return self.size
        if self.method == "opencv-bilinear":
            across, down = self.scales(width, height)
            return round(width * across), round(height * down)
        scale = min(self.size / min(width, height), self.long_side / max(width, height))
        return max(MIN_SIDE, int(width * scale + 0.5)), max(MIN_SIDE, int(height * scale + 0.5))

    def scales(self, width: int, height: int) -> tuple[float, float]:
        """Return the factors that turn an original's x and y into the resized image's.

        OpenCV samples by the factor that it was given, and not by the ratio of the rounded sizes.
        """
        if self.method != "opencv-bilinear" or not isinstance(self.size, int):
            columns, rows = self.target(width, height)
            return columns / width, rows / height
        scale = self.size / min(width, height)
        if round(scale * max(width, height)) > self.long_side:
            scale = self.long_side / max(width, height)
        return max(scale, MIN_SIDE / width), max(scale, MIN_SIDE / height)

    def apply(self, image: Image.Image, target: tuple[int, int]) -> np.ndarray:
        """Resize an RGB image to the `target` of its original, as an array [height, width, 3]."""
        if self.method == "opencv-bilinear":
            across, down = target[0] / image.width, target[1] / image.height
            if target == self.target(*image.size):
                across, down = self.scales(*image.size)
            rows = _interpolate(np.asarray(image), 0, target[1], down)
            return _interpolate(rows, 1, target[0], across)
        return np.asarray(image.resize(target, _FILTERS[self.method]))

    @property
    def max_pixels(self) -> int:
        if isinstance(self.size, int):
            return self.size * self.long_side
        return self.size[0] * self.size[1]

    def describe(self) -> dict[str, Any]:
        """Return this resize's part of a recipe."""
        shape = (
            {"image_size": self.size, "long_side": self.long_side}
            if isinstance(self.size, int)
            else {"image_size": list(self.size)}
        )
        return {**shape, "resize": self.method, "reduced_decoding": self.reduced_decoding}


def _interpolate(pixels: np.ndarray, axis: int, count: int, scale: float) -> np.ndarray:
    """Take `count` samples along one axis, each mixed from the two nearest pixel centres."""
    last = pixels.shape[axis] - 1
    centres = ((np.arange(count) + 0.5) / scale - 0.5).clip(0, last)
    before = centres.astype(np.intp)
    share = (centres - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    first, second = pixels.take(before, axis), pixels.take(np.minimum(before + 1, last), axis)
    return first * (1 - share) + second * share
