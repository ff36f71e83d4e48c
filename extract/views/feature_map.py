"""Views whose features are pooled from one feature map, and the grid that is a backbone's own.

Shapes: B pictures, W feature width, R regions; a map is [B, W, rows, columns].
"""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from extract.images.resize import Resize
from extract.store.recipe import RegionRule
from extract.store.record import Regions
from extract.views.base import Picture, View, ViewRequest
from multiview_core.errors import InputError
from multiview_core.speed.hardware import upload

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
MIN_CELL_PIXELS = 28
"""By default, finer maps are averaged down to about a ResNet's one cell per 32 pixels."""


class FeatureMapView(View):
    """`architecture` holds the input's `mean` and `std`, on a scale from 0 to 1."""

    device: torch.device

    @abstractmethod
    def feature_map(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the feature map, and a summary [B, W] of each whole picture."""

    def inputs(self, pictures: Sequence[Picture]) -> torch.Tensor:
        """Return the normalised pictures [B, 3, height, width], channels-last in memory."""
        pixels = torch.from_numpy(np.stack([picture.pixels for picture in pictures]))
        mean, std = (
            upload(torch.tensor(self.architecture[name]) * 255, self.device)
            for name in ("mean", "std")
        )
        return ((upload(pixels, self.device) - mean) / std).permute(0, 3, 1, 2)

    def pool(self, pictures: Sequence[Picture], boxes: Sequence[np.ndarray]) -> list[Regions]:
        return pool_boxes(*self.feature_map(self.inputs(pictures)), pictures, boxes)


def pool_boxes(
    maps: torch.Tensor,
    summaries: torch.Tensor,
    pictures: Sequence[Picture],
    boxes: Sequence[np.ndarray],
) -> list[Regions]:
    """Average each picture's feature map over each of its boxes."""
    from torchvision.ops import roi_align  # here, as importing it takes as long as importing torch

    rows, columns = maps.shape[2:]
    extent = np.array([columns, rows] * 2, np.float32)
    areas = []
    for picture, given in zip(pictures, boxes, strict=True):
        size = np.array([picture.width, picture.height] * 2, np.float32)
        area = (given.astype(np.float32) / size).clip(0, 1) * extent
        area[:, 2:] = np.maximum(area[:, 2:], area[:, :2] + 1e-3)  # an empty box is a point
        areas.append(upload(torch.from_numpy(area), maps.device))
    with torch.autocast(maps.device.type, enabled=False):
        pooled = roi_align(maps.float(), areas, 1, aligned=True).flatten(1).cpu()
    features = pooled.split([len(given) for given in boxes])
    return [
        Regions(part.numpy(), given, summary=summary)
        for part, given, summary in zip(features, boxes, _numpy(summaries), strict=True)
    ]


def tokens_to_map(
    tokens: torch.Tensor, rows: int, columns: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Lay a ViT's tokens [B, tokens, W] out as a map. The summary is its class token or mean."""
    extra = tokens.shape[1] - rows * columns
    maps = tokens[:, extra:].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
    return maps, tokens[:, 0] if extra else tokens.mean(1)


class GridView(FeatureMapView):
    """A plain backbone. It sees the whole image squashed, and its regions are grid cells."""

    def map_shape(self, request: ViewRequest) -> tuple[int, int, int]:
        """Return the feature map's width, rows and columns, from a trial run."""
        width, height = self.resize.target(1, 1)
        try:
            with torch.inference_mode():
                maps, _ = self.feature_map(torch.zeros(1, 3, height, width, device=self.device))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{request.name} cannot make a feature map of {width}×{height} pixels ({error}). "
                f"Try another --image-size {request.name}=PIXELS."
            ) from error
        return maps.shape[1], maps.shape[2], maps.shape[3]

    def lay_out_grid(self, request: ViewRequest) -> None:
        """Set `width` and the grid. Call it last in `__init__`."""
        self.width, rows, columns = self.map_shape(request)
        if request.grid_size is None:
            step = math.ceil(MIN_CELL_PIXELS / (self.resize.target(1, 1)[0] / columns))
            self.grid = math.ceil(rows / step), math.ceil(columns / step)
        elif request.grid_size > min(rows, columns):
            raise InputError(
                f"{request.name} has a map of {rows}×{columns} cells at this image size, too few "
                f"for --grid-size {request.grid_size}."
            )
        else:
            self.grid = request.grid_size, request.grid_size
        self.region_rule = RegionRule("grid", cells=self.grid)

    def own_regions(self, pictures: Sequence[Picture]) -> list[Regions]:
        maps, summaries = self.feature_map(self.inputs(pictures))
        maps = maps.float().cpu() if maps.is_mps else maps.float()  # MPS pools only evenly
        cells = _numpy(F.adaptive_avg_pool2d(maps, self.grid).flatten(2).transpose(1, 2))
        return [
            Regions(part, picture.cell_boxes(self.grid), summary=summary, grid=self.grid)
            for part, picture, summary in zip(cells, pictures, _numpy(summaries), strict=True)
        ]


def squash(request: ViewRequest, default: tuple[int, int]) -> Resize:
    size = request.image_size or default
    return Resize((size, size) if isinstance(size, int) else size)


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()
