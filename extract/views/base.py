"""What every view offers. A built-in one is a module with `load(request)`, in the registry."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from extract.images.resize import MAX_SIDE, ImageSize, Resize
from extract.store.recipe import RegionRule
from extract.store.record import Regions
from multiview_core.errors import InputError
from multiview_core.speed.conversion import Converter, speed_up
from multiview_core.speed.hardware import Hardware
from multiview_core.speed.onednn import float_type
from multiview_core.weights.search import WeightsFile, WeightsSearch

SCORE_THRESHOLD = 0.2
PROBE_SIZE = 128, 128
"""A detector's fast copy is checked on a picture this small, and a backbone's at its own size."""


@dataclass(frozen=True)
class BoxRule:
    """Which of a detector's regions are kept."""

    min_boxes: int = 10
    max_boxes: int = 100

    def __post_init__(self) -> None:
        if not 1 <= self.min_boxes <= self.max_boxes:
            raise InputError(
                f"--min-boxes ({self.min_boxes}) must be at least 1 and at most --max-boxes "
                f"({self.max_boxes})."
            )

    def keep(self, scores: torch.Tensor) -> torch.Tensor:
        """Return the indices of the regions to keep, best first."""
        confident = int((scores > SCORE_THRESHOLD).sum())
        count = min(max(confident, self.min_boxes), self.max_boxes)
        return scores.argsort(descending=True, stable=True)[:count]

    def describe(self, nms: float | None = None) -> RegionRule:
        return RegionRule("detected", SCORE_THRESHOLD, self.min_boxes, self.max_boxes, nms)


@dataclass(frozen=True)
class ViewRequest:
    """All that a view's `load` is told, whether by the user's flags or by a stored recipe."""

    name: str
    weights: WeightsSearch
    device: torch.device
    image_size: ImageSize | None = None
    """None asks for the view's default."""
    box_rule: BoxRule = BoxRule()
    grid_size: int | None = None
    """Cells along each side of a backbone's grid. None asks for the view's default."""
    architecture: dict[str, Any] | None = None
    """`View.architecture` from a recipe. With it, `load` must need no config file."""

    def __post_init__(self) -> None:
        sides = self.image_size if isinstance(self.image_size, tuple | list) else [self.image_size]
        for size in (*sides, self.grid_size):
            if size is not None and not (isinstance(size, int) and 1 <= size <= MAX_SIDE):
                raise InputError(
                    f"{self.name} is given an image or grid size of {size!r:.40}. The limit is "
                    f"{MAX_SIDE}."
                )

    @property
    def argument(self) -> str:
        """What follows the colon in a name such as `timm:vgg16`."""
        return self.name.partition(":")[2]


@dataclass(frozen=True, eq=False)
class Picture:
    """An image as one view sees it."""

    pixels: np.ndarray
    """[height, width, 3] RGB from 0 to 255, as the view's `resize` made it."""
    height: int
    """The height and width are those of the upright original."""
    width: int

    @property
    def box_scale(self) -> np.ndarray:
        """The factors that turn a box in the original's pixels into one in `pixels`."""
        rows, columns = self.pixels.shape[:2]
        return np.array([columns / self.width, rows / self.height] * 2, dtype=np.float32)

    def cell_boxes(self, grid: tuple[int, int]) -> np.ndarray:
        """Return the boxes of a grid's cells in the original's pixels, row by row."""
        ys = np.linspace(0, self.height, grid[0] + 1, dtype=np.float32)
        xs = np.linspace(0, self.width, grid[1] + 1, dtype=np.float32)
        corners = *np.meshgrid(xs[:-1], ys[:-1]), *np.meshgrid(xs[1:], ys[1:])
        return np.stack(corners, axis=-1).reshape(-1, 4)


class View(ABC):
    """A loaded model in evaluation mode, on the request's device.

    `find` and `pool` are called after `prepare`, under `torch.inference_mode` and any autocast,
    with at most `batch_size` pictures whose `pixels` have one shape, so no view pads. Boxes go in
    and come out in the original's pixels. Features come out as float32.
    """

    name: str
    """The name that it was asked for by, which `load_view` sets."""
    resize: Resize
    weights: WeightsFile
    width: int
    architecture: dict[str, Any]
    """The recipe's JSON for all else that shapes the features, such as the input's mean."""
    region_rule: RegionRule
    """How `find` chooses regions."""
    rank: int = 0
    """The highest rank is the default primary: 0 for a backbone, more for a better detector."""
    batch_size: int = 16
    takes_int8: bool = False
    """Whether it may run in int8. A plain backbone's features would fall too far from fp32's."""
    defaults_to_fp32: bool = False
    """This is true for weights that have not been tested in lower precision."""
    class_names: Sequence[str] = ()
    attribute_names: Sequence[str] = ()
    model: Any = None
    """The plain network, which `prepare` replaces with a fast copy."""
    conversion: Mapping[str, Any] = {}
    """The settings of the `Converter` that makes that copy."""

    def precision(self, hardware: Hardware) -> torch.dtype:
        """Return the precision that this view should run in, in a job on this hardware."""
        if self.defaults_to_fp32 and hardware.default_precision:
            return torch.float32
        return hardware.dtype if self.takes_int8 else float_type(hardware.dtype)

    def prepare(self, device: torch.device, dtype: torch.dtype) -> torch.dtype:
        """Make the view fast, once, and return the only precision that it can then run in.

        That is `dtype`, unless the fast copy fails its check. The plain network runs in fp32.
        """
        if (plain := self.model) is None:
            return dtype
        converter = Converter(device, dtype, **self.conversion)
        self.model = speed_up(f"The view {self.name}", plain, converter, self._probe)
        return torch.float32 if self.model is plain else dtype

    def _probe(self, model: Any) -> torch.Tensor:
        trial = copy.copy(self)
        trial.model = model
        if self.rank:
            trial.resize = replace(self.resize, size=PROBE_SIZE)
        width, height = trial.resize.target(1, 1)
        return torch.from_numpy(trial.probe(Picture(_dead_leaves(height, width), height, width)))

    def probe(self, picture: Picture) -> np.ndarray:
        """Return features by which a fast copy of the network is compared with the plain one."""
        box = np.array([[0, 0, picture.width / 2, picture.height / 2]], np.float32)
        return self.pool([picture], [box])[0].features

    def text_tower(self, hardware: Hardware) -> Callable[[Sequence[str]], np.ndarray]:
        """Load the function that gives each sentence a vector like the summary of its photo."""
        raise InputError(
            f"--text needs views that have a text tower, such as siglip2, and {self.name} has "
            "none. Extract that view, and choose it with --set views=siglip2."
        )

    def find(self, pictures: Sequence[Picture]) -> list[Regions]:
        """Return each picture's regions by `region_rule`."""
        if self.region_rule.rule == "cells" and (grid := self.region_rule.cells):
            return self.pool(pictures, [picture.cell_boxes(grid) for picture in pictures])
        return self.own_regions(pictures)

    @abstractmethod
    def own_regions(self, pictures: Sequence[Picture]) -> list[Regions]:
        """Return the regions that the view itself chooses: at least one, best first."""

    @abstractmethod
    def pool(self, pictures: Sequence[Picture], boxes: Sequence[np.ndarray]) -> list[Regions]:
        """Return features for the given boxes, which are all kept, unchanged and in their order."""


def regions_of(**fields: torch.Tensor) -> Regions:
    arrays: dict[str, Any] = {name: field.numpy(force=True) for name, field in fields.items()}
    return Regions(**arrays)


def _dead_leaves(height: int, width: int) -> np.ndarray:
    """Draw ever smaller boxes over each other. Unlike noise, this has flat areas and edges at all
    scales, so it drives a network's outliers as a photo does, and int8 can be fitted to it."""
    generator, pixels = np.random.default_rng(0), np.zeros((height, width, 3), np.uint8)
    for share in np.geomspace(1, 0.02, 60):
        size = np.ceil(share * np.array([height, width])).astype(int)
        top, left = generator.integers(np.array([height, width]) - size + 1)
        pixels[top : top + size[0], left : left + size[1]] = generator.integers(256, size=3)
    return pixels
