"""What the store holds for one image in one view.

Shapes: R regions, W feature width. Boxes are x1, y1, x2, y2 in pixels of the upright original.
"""

import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

HASH_BYTES = 16


class FeatureRangeError(ValueError):
    """Values that their stored type cannot hold, such as features beyond fp16."""


@dataclass(frozen=True, eq=False)
class Regions:
    """An image's regions in one view. Every per-region field has the same length."""

    features: np.ndarray
    """[R, W]; float16 once stored."""
    boxes: np.ndarray | None = None
    """[R, 4] float32. Only imported features can lack them."""
    scores: np.ndarray | None = None
    """[R] float32, a detector's confidence."""
    labels: np.ndarray | None = None
    """[R] int32, indices into the view's `class_names`."""
    attributes: np.ndarray | None = None
    """[R] int32, indices into the view's `attribute_names`."""
    attribute_scores: np.ndarray | None = None
    """[R] float32."""
    summary: np.ndarray | None = None
    """[W], the view's vector for the whole image, such as a ViT's class token."""
    grid: tuple[int, int] | None = None
    """Height and width in cells, where the regions are a grid in row-major order."""

    def __post_init__(self) -> None:
        if self.features.ndim != 2 or 0 in self.features.shape:
            raise ValueError(f"features must be [regions, width], not {self.features.shape}")
        count, width = self.features.shape
        shapes = dict.fromkeys(("scores", "labels", "attributes", "attribute_scores"), (count,))
        for name, shape in {**shapes, "boxes": (count, 4), "summary": (width,)}.items():
            array = getattr(self, name)
            if array is not None and array.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
        if self.grid is not None and (min(self.grid) < 1 or math.prod(self.grid) != count):
            raise ValueError(f"a grid of {self.grid} cannot have {count} regions")

    def __len__(self) -> int:
        return len(self.features)

    def rounded(self) -> "Regions":
        """Convert the arrays to the types that the store keeps, or raise `FeatureRangeError`."""
        present = {name: a for name in ARRAY_TYPES if (a := getattr(self, name)) is not None}
        arrays: dict[str, Any] = {name: _rounded(name, array) for name, array in present.items()}
        return replace(self, **arrays)


ARRAY_TYPES: dict[str, np.dtype] = {
    "features": np.dtype("<f2"),
    "boxes": np.dtype("<f4"),
    "scores": np.dtype("<f4"),
    "labels": np.dtype("<i4"),
    "attributes": np.dtype("<i4"),
    "attribute_scores": np.dtype("<f4"),
    "summary": np.dtype("<f2"),
}


def _rounded(name: str, array: np.ndarray) -> np.ndarray:
    dtype = ARRAY_TYPES[name]
    with np.errstate(over="ignore", invalid="ignore"):
        stored = np.ascontiguousarray(array, dtype=dtype)
    if dtype.kind != "f" and not np.array_equal(stored, array):
        raise FeatureRangeError(f"its {name} are not whole numbers that fit {dtype.name}")
    if np.isfinite(stored).all():
        return stored
    if not np.isfinite(array).all():
        raise FeatureRangeError(f"its {name} hold NaN or infinity")
    raise FeatureRangeError(f"its {name} reach {np.abs(array).max():.3g}, which overflows {dtype}")


@dataclass(frozen=True)
class SourceFile:
    """The file that a record was made from. Imported features have no digest."""

    size: int = 0
    mtime_ns: int = 0
    digest: str = ""
    """The `content_hash` of the file."""
    ctime_ns: int = field(default=0, compare=False)
    """When the file was last written or renamed, which no program can set. Only indexes keep it."""

    @property
    def stamp(self) -> tuple[int, int, int]:
        """A file that has the same stamp as before has the same content."""
        return self.size, self.mtime_ns, self.ctime_ns


@dataclass(frozen=True, eq=False)
class Record:
    """One image in one view."""

    key: str
    regions: Regions
    image_size: tuple[int, int] | None = None
    """Height and width of the upright original. Only imported features can lack it."""
    source: SourceFile = SourceFile()

    @property
    def boxes_hash(self) -> str:
        return boxes_hash(self.regions.boxes)


def content_hash(content: bytes) -> str:
    """Return the first 128 bits of the SHA-256, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[: 2 * HASH_BYTES]


def boxes_hash(boxes: np.ndarray | None) -> str:
    """Return the hash by which aligned views show that they pooled the same boxes."""
    return "" if boxes is None else content_hash(np.asarray(boxes, dtype="<f4").tobytes())
