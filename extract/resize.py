"""How a view wants its images resized. Decoding workers run this, so it needs no torch."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from extract.store.errors import InputError

MIN_SIDE = 32
"""The stride of the coarsest backbones. A sliver of an image is stretched to this."""
MAX_SIDE = 4096

ImageSize = int | tuple[int, int]
"""One number is the view's own measure: a square's side for a backbone, the short side for a
detector. A width and a height squash every image to that shape."""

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
    """The short side, or an exact width and height."""
    long_side: int = 0
    """With a short side: the most that the long side may reach."""
    method: Literal["bilinear", "bicubic"] = "bicubic"
    """Pillow's filters, which antialias."""
    reduced_decoding: bool = True
    """Whether a large JPEG may be decoded at a half, a quarter or an eighth of its size."""

    def target(self, width: int, height: int) -> tuple[int, int]:
        """The width and height for an original of that size, rounded as detectron2 does."""
        if not isinstance(self.size, int):
            return self.size
        scale = min(self.size / min(width, height), self.long_side / max(width, height))
        return max(MIN_SIDE, int(width * scale + 0.5)), max(MIN_SIDE, int(height * scale + 0.5))

    def apply(self, image: Image.Image, target: tuple[int, int]) -> np.ndarray:
        """An RGB image as [height, width, 3] at the `target` of its original."""
        return np.asarray(image.resize(target, _FILTERS[self.method]))

    @property
    def max_pixels(self) -> int:
        if isinstance(self.size, int):
            return self.size * self.long_side
        return self.size[0] * self.size[1]

    def describe(self) -> dict[str, Any]:
        """This resize's part of a recipe."""
        shape = (
            {"image_size": self.size, "long_side": self.long_side}
            if isinstance(self.size, int)
            else {"image_size": list(self.size)}
        )
        return {**shape, "resize": self.method, "reduced_decoding": self.reduced_decoding}
