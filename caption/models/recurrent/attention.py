"""Where one step looks: the transformation, then the filter, then the attention of eq. 8 and 9.

The first two mix cells and treat all channels alike, so they are one matrix [L, L], which commutes
with any projection of the channels. A map is therefore projected once for each image, and its
transformed features are never formed.

Shapes: B images, N captions, L cells, C width of the map, A of the attention.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models.batches import Packing
from caption.models.recurrent.config import RecurrentConfig
from caption.models.recurrent.gaussian_filter import Window, filter_matrix
from caption.models.recurrent.transformation import SpatialTransformation, sampling_matrix

LAYOUT_WIDTH = 8
"""The width of each cell in the vector that shows the transformation where things are."""


@dataclass(frozen=True, eq=False)
class ProjectedMap:
    """An image's feature map with its projections, which all steps of its captions share."""

    values: Tensor
    """[B, L, C]."""
    keys: Tensor
    """[B, L, A], Q V + b."""
    moving_keys: Tensor | None
    """[B, L, A], R V. None if nothing moves."""
    layout: Tensor | None
    """[B, steering width]. None without the transformation."""

    def of_images(self, images: Tensor) -> "ProjectedMap":
        parts: list[Any] = [None if part is None else part[images] for part in vars(self).values()]
        return ProjectedMap(*parts)


@dataclass(frozen=True, eq=False)
class Attended:
    """What one step has read of the feature map, and where it looked."""

    context: Tensor
    """[N, C], ẑ."""
    steering: Tensor
    """The GRU's next state."""
    weights: Tensor
    """[N, L], the share of each cell of the original map in the context."""
    choice: Tensor | None
    """[N], the log-probability of the cell drawn, if one was."""
    theta: Tensor | None
    window: Window | None

    def corners(self, grid: tuple[int, int]) -> Tensor:
        """Return the corners [N, 8] of what was in view, as `Maps` holds them under `WINDOW`."""
        edges = self.weights.new_tensor([-1, 1], dtype=torch.float32).expand(
            len(self.weights), 2, 2
        )
        x, y = (self.window.edges(grid) if self.window else edges).unbind(1)
        points = torch.stack([x[:, [0, 1, 1, 0]], y[:, [0, 0, 1, 1]]], dim=2)
        if self.theta is not None:
            points = (points[:, :, None] * self.theta[:, None, :, :2]).sum(3)
            points = points + self.theta[:, None, :, 2]
        return (points.flatten(1) + 1) / 2


class SpatialAttention(nn.Module):
    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.grid, channels, width = config.grid, config.feature_width, config.attention_width
        self.filter, self.transformation, self.moving_key = config.make_filter(), None, None
        if config.spatial_transform:
            inputs = config.steering_width + config.width + channels
            self.transformation = SpatialTransformation(inputs, config.steering_width)
            self.reduce = nn.Linear(channels, LAYOUT_WIDTH)
            self.layout = nn.Linear(math.prod(self.grid) * LAYOUT_WIDTH, config.steering_width)
        if self.filter or self.transformation:
            self.moving_key = nn.Linear(channels, width, bias=False)
        self.key, self.from_hidden = nn.Linear(channels, width), nn.Linear(config.width, width)
        self.from_words = nn.Linear(2 * config.reader_width, width)
        self.energy = nn.Parameter(torch.randn(width) / width**0.5)

    def project(self, values: Tensor) -> ProjectedMap:
        # What all cells share says nothing of where to look, and would saturate eq. 8's tanh.
        relative, layout = values - values.mean(dim=1, keepdim=True), None
        if self.transformation:
            layout = self.layout(self.reduce(relative).flatten(1)).float()
            layout = F.layer_norm(layout, layout.shape[1:])
        moving = self.moving_key(relative) if self.moving_key else None
        return ProjectedMap(values, self.key(relative), moving, layout)

    def forward(
        self,
        projected: ProjectedMap,
        packing: Packing,
        query: Tensor,
        hidden: Tensor,
        steering: Tensor,
        context: Tensor,
        draw: bool,
    ) -> Attended:
        """Attend once. `query` encodes the words so far, and the three states are the last
        step's."""
        images = torch.arange(packing.images, device=query.device)
        owners = packing.pack(images[:, None].expand(-1, packing.slots))
        theta, window, matrices = None, None, []
        with torch.autocast(query.device.type, enabled=False):  # coordinates need fp32
            if self.transformation and projected.layout is not None:
                inputs = [projected.layout.index_select(0, owners), hidden, context.float()]
                theta, phi, steering = self.transformation(torch.cat(inputs, dim=1), steering)
                matrices.append(sampling_matrix(theta, phi, self.grid))
            if self.filter:
                window = self.filter(hidden)
                matrices.insert(0, filter_matrix(window, self.grid, self.filter.form))
        mixing = (
            reduce(torch.bmm, (matrix.to(projected.keys.dtype) for matrix in matrices))
            if matrices
            else None
        )

        sums = projected.keys.index_select(0, owners) + (query + self.from_hidden(hidden))[:, None]
        if mixing is not None and projected.moving_keys is not None:
            sums = torch.baddbmm(sums, mixing, projected.moving_keys.index_select(0, owners))
        energies = (sums.tanh() @ self.energy).float()
        weights, choice = energies.softmax(-1), None
        if draw:
            drawn = torch.multinomial(weights, 1)
            choice = energies.log_softmax(-1).gather(1, drawn)[:, 0]
            weights = torch.zeros_like(weights).scatter_(1, drawn, 1)
        if mixing is not None:
            weights = (weights[:, None] @ mixing)[:, 0]
        context = packing.pack(packing.pad(weights) @ projected.values)
        return Attended(context, steering, weights, choice, theta, window)
