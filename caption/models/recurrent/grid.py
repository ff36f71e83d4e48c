"""From a view's regions to the feature map of eq. 1.

Shapes: B images, Q slots for regions, H × W = L cells, C width of the map.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models.batches import RegionBatch


@dataclass(frozen=True, eq=False)
class FeatureMap:
    values: Tensor
    """[B, L, C]."""
    inputs: Tensor
    """[B, L, width of the views]: pixels from 0 to 1, or normalised features."""
    present: Tensor
    """[B, L], false for a cell that region dropout took. Such a cell's inputs are zero."""
    places: Tensor
    """[B, Q], each region's cell. It is L for the image's summary, and L + 1 for padding."""


class GridEncoder(nn.Module):
    """A backbone's cells are projected. Pixels are projected together with a small CNN's map of
    them, because that CNN's norms lose the plain colours."""

    def __init__(
        self, inputs: int, width: int, grid: tuple[int, int], patch: int | None, dropout: float
    ) -> None:
        super().__init__()
        self.grid, self.patch, self.dropout = grid, patch, nn.Dropout(dropout)
        self.convolutions = None
        if patch:
            self.convolutions, channels = _convolutions(patch)
            inputs += channels
        self.projection, self.norm = nn.Linear(inputs, width), nn.LayerNorm(width)

    def forward(self, views: Sequence[RegionBatch]) -> FeatureMap:
        parts = [view.features.float() for view in views]
        if not self.patch:
            parts = [F.layer_norm(part, part.shape[1:]) for part in parts]
        places, cells = self._places(views[0]), math.prod(self.grid)
        rows = views[0].packing.pad(torch.cat(parts, dim=1))
        laid = rows.new_zeros(len(rows), cells + 2, rows.shape[2])
        laid.scatter_(1, places[..., None].expand_as(rows), rows)
        present = torch.zeros_like(laid[..., 0], dtype=torch.bool).scatter_(1, places, True)
        inputs = laid[:, :cells]
        if self.convolutions is None:
            projected = self.projection(laid[:, : cells + 1]) * present[:, : cells + 1, None]
            values = projected[:, :cells] + projected[:, cells:]
        else:
            centred = inputs * 4 - 2
            maps = F.adaptive_avg_pool2d(self.convolutions(self._picture(centred)), self.grid)
            values = self.projection(torch.cat([maps.flatten(2).mT, centred], dim=2))
        return FeatureMap(self.dropout(self.norm(values)), inputs, present[:, :cells], places)

    def _places(self, view: RegionBatch) -> Tensor:
        """Find each region's cell from its box, so that their order and number do not matter."""
        (rows, columns), boxes = self.grid, view.boxes
        x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).unbind(1)
        places = (y * rows).long() * columns + (x * columns).long()
        places = places.masked_fill(boxes[:, 2] - boxes[:, 0] > 0.75, rows * columns)
        padding = rows * columns + 1
        return view.packing.pad(places - padding) + padding

    def _picture(self, patches: Tensor) -> Tensor:
        """Join the cells' pixels, in the order row, column, colour, as [B, 3, height, width]."""
        cut = patches.unflatten(1, self.grid).unflatten(3, (self.patch, self.patch, 3))
        return cut.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _convolutions(patch: int) -> tuple[nn.Sequential, int]:
    """They halve the picture down to about the grid. Gives the last one's channels too."""
    layers, inputs = nn.Sequential(), 3
    for number, stride in enumerate([2] * int(math.log2(patch)) + [1]):
        outputs = min(32 * 2**number, 128)
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        layers.extend([convolution, nn.GroupNorm(4, outputs), nn.ReLU()])
        inputs = outputs
    return layers, inputs
