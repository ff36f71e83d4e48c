"""What every view offers. To add one, write a module with `load(request)` and register it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from extract.resize import MAX_SIDE, ImageSize, Resize
from extract.store.record import Regions
from extract.tuning.processor import float_type
from extract.tuning.tuner import Tuner
from multiview_core.errors import InputError
from multiview_core.weights.search import WeightsFile, WeightsSearch

SCORE_THRESHOLD = 0.2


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
        """The indices of the regions to keep, best first."""
        confident = int((scores > SCORE_THRESHOLD).sum())
        count = min(max(confident, self.min_boxes), self.max_boxes)
        return scores.argsort(descending=True, stable=True)[:count]

    def describe(self) -> dict[str, Any]:
        return {
            "rule": "detected",
            "threshold": SCORE_THRESHOLD,
            "min_boxes": self.min_boxes,
            "max_boxes": self.max_boxes,
        }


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
    """Of the upright original, like `width`."""
    width: int

    @property
    def box_scale(self) -> np.ndarray:
        """What turns a box in the original's pixels into one in `pixels`."""
        rows, columns = self.pixels.shape[:2]
        return np.array([columns / self.width, rows / self.height] * 2, dtype=np.float32)


class View(ABC):
    """A loaded model in evaluation mode, on the request's device.

    `find` and `pool` are called after `prepare`, under `torch.inference_mode` and any autocast,
    with at most `batch_size` pictures whose `pixels` have one shape, so no view pads. Boxes go in
    and come out in the original's pixels. Features come out as float32.
    """

    resize: Resize
    weights: WeightsFile
    width: int
    architecture: dict[str, Any]
    """The recipe's JSON for all else that shapes the features, such as the input's mean."""
    region_rule: dict[str, Any]
    """The recipe's JSON for how `find` chooses regions."""
    rank: int = 0
    """The highest rank is the default primary: 0 for a backbone, more for a better detector."""
    batch_size: int = 16
    takes_int8: bool = False
    """A plain backbone does not: its features fall too far from fp32's."""
    cpu_defaults_to_fp32: bool = False
    """For weights on which lower precision has not been checked."""
    class_names: Sequence[str] = ()
    attribute_names: Sequence[str] = ()
    model: Any = None
    """The network, for `tune` to speed up."""
    _prepared: torch.dtype | None = None

    def precision(self, device: torch.device, dtype: torch.dtype, asked: bool) -> torch.dtype:
        """What it runs in, in a job whose `dtype` was `asked` for or else is the default."""
        if self.cpu_defaults_to_fp32 and device.type == "cpu" and not asked:
            return torch.float32
        return dtype if self.takes_int8 else float_type(dtype)

    def prepare(self, device: torch.device, dtype: torch.dtype) -> None:
        """Make it fast in `dtype`, which is then the only precision that it can run in."""
        if self._prepared is None:
            self.tune(Tuner(device, dtype))
            self._prepared = dtype
        elif self._prepared != dtype:
            raise ValueError(f"a view prepared for {self._prepared} cannot run in {dtype}")

    def tune(self, tuner: Tuner) -> None:
        if self.model is not None:
            tuner.tune(self.model)

    @abstractmethod
    def find(self, pictures: Sequence[Picture]) -> list[Regions]:
        """Each picture's own regions: at least one, best first."""

    @abstractmethod
    def pool(self, pictures: Sequence[Picture], boxes: Sequence[np.ndarray]) -> list[Regions]:
        """Features for the given boxes, which are all kept, unchanged and in their order."""
