"""What every reader of foreign features yields."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from extract.store.record import Regions, SourceFile

Loaded = tuple[Regions, tuple[int, int] | None]
"""An image's regions, and its height and width where the source has them."""


class ForeignImage(NamedTuple):
    """One image of a source, not yet decoded, so that finished work is passed over quickly."""

    name: str
    """The image's id, as the source writes it."""
    place: str
    """Where a person would find the image, such as `line 3 of a.tsv`."""
    source: SourceFile
    load: Callable[[], Loaded]
    """Decodes the image or raises `ValueError`. It must be called before the next item is read."""


def source_of(file: Path) -> SourceFile:
    """Identify an imported file by its size and time, since hashing it would double the work."""
    try:
        status = file.stat()
    except OSError:  # such as a broken link; loading it gives the reason
        return SourceFile()
    return SourceFile(status.st_size, status.st_mtime_ns)


def image_size(height: int, width: int) -> tuple[int, int] | None:
    """Check an image's size, and return None if it is unknown, which sources write as 0."""
    if not (0 <= height < 2**31 and 0 <= width < 2**31):
        raise ValueError(f"no image is {width} by {height} pixels")
    return (height, width) if height and width else None


def numbers(array: object, name: str) -> np.ndarray:
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.kind not in "fiu":
        raise ValueError(f"its {name} is not an array of numbers")
    return np.asarray(array)


def as_regions(features: np.ndarray, boxes: np.ndarray | None) -> Regions:
    """Make regions of [regions, width], one vector, or a grid with channels at its longer end."""
    while features.ndim > 2 and len(features) == 1:  # a batch of one
        features = features[0]
    if features.ndim != 3:
        return Regions(np.atleast_2d(features) if features.ndim else features, boxes)
    if features.shape[0] > features.shape[2]:
        features = features.transpose(1, 2, 0)
    rows, columns, width = features.shape
    return Regions(features.reshape(rows * columns, width), boxes, grid=(rows, columns))
