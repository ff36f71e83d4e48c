"""`pixels`: the image itself, for a captioner that learns to see. It has no weights.

A region's feature is its patch: values from 0 to 1, in the order row, column, colour. fp16 keeps
all 256 levels apart.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import roi_align

from extract.store.recipe import RegionRule
from extract.store.record import Regions
from extract.views.base import Picture, View, ViewRequest
from extract.views.feature_map import squash
from multiview_core.errors import InputError
from multiview_core.speed.hardware import Hardware
from multiview_core.weights.search import NO_WEIGHTS

SIDE, GRID = 64, 8


class Pixels(View):
    weights = NO_WEIGHTS
    rank = -1  # so that any other view is preferred as the primary

    def __init__(self, request: ViewRequest) -> None:
        if request.weights.given is not None:
            raise InputError("The view pixels has no weights. Leave out --weights pixels=….")
        self.resize, cells = squash(request, (SIDE, SIDE)), request.grid_size or GRID
        width, height = self.resize.target(1, 1)
        self.architecture = request.architecture or {"patch": width // cells}
        self.patch: int = self.architecture["patch"]
        if request.architecture is None and (width != height or width % cells):
            raise InputError(
                f"The view pixels needs a square --image-size that is a multiple of its "
                f"--grid-size ({cells}), not {width}×{height}."
            )
        if not 1 <= self.patch <= width or width % self.patch or width != height:
            raise ValueError(f"{width}×{height} pixels cannot be cut into patches of {self.patch}")
        self.width, self.grid = 3 * self.patch**2, (width // self.patch,) * 2
        self.region_rule = RegionRule("grid", cells=self.grid)

    def precision(self, hardware: Hardware) -> torch.dtype:
        """Accept any precision, because this view computes nothing that one would change."""
        return hardware.dtype

    def own_regions(self, pictures: Sequence[Picture]) -> list[Regions]:
        cells, found = self.grid[0], []
        for picture in pictures:
            cut = picture.pixels.reshape(cells, self.patch, cells, self.patch, 3).swapaxes(1, 2)
            patches = cut.reshape(-1, self.width) / np.float32(255)
            found.append(Regions(patches, picture.cell_boxes(self.grid), grid=self.grid))
        return found

    def pool(self, pictures: Sequence[Picture], boxes: Sequence[np.ndarray]) -> list[Regions]:
        """Resample the content of each box to one patch."""
        found = []
        for picture, given in zip(pictures, boxes, strict=True):
            image = torch.from_numpy(picture.pixels / np.float32(255)).permute(2, 0, 1)
            areas = torch.from_numpy(given * picture.box_scale).float().clamp(0, image.shape[1])
            areas[:, 2:] = areas[:, 2:].maximum(areas[:, :2] + 1e-3)  # an empty box is a point
            patches = roi_align(image[None], [areas], self.patch, aligned=True)
            found.append(Regions(patches.permute(0, 2, 3, 1).flatten(1).numpy(), given))
        return found


def load(request: ViewRequest) -> Pixels:
    return Pixels(request)
