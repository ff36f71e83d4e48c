"""The view `gabor`: colour and oriented texture, as in the GIST descriptor. It needs no download.

A view is any callable without arguments that returns an `nn.Module`, with the same weights at
every call. One with pretrained weights loads them in that call, and normalises its own input.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

RADIUS, ORIENTATIONS, WAVELENGTHS, CELL_PIXELS = 7, 8, (4, 8), 32


class GaborFilters(nn.Module):
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        offsets = torch.arange(-RADIUS, RADIUS + 1, dtype=torch.float64)
        y, x = torch.meshgrid(offsets, offsets, indexing="ij")
        envelope = torch.exp(-2 * (x**2 + y**2) / RADIUS**2)
        angles = [math.pi * step / ORIENTATIONS for step in range(ORIENTATIONS)]
        waves = [
            torch.sin(2 * math.pi * (x * math.cos(angle) + y * math.sin(angle)) / wavelength)
            for wavelength in WAVELENGTHS
            for angle in angles
        ]
        # A view is identified by its tensors' bytes, so round away what differs between CPUs.
        filters = (envelope * torch.stack(waves) * 1024).round().long() / 2**14
        self.register_buffer("filters", filters[:, None])

    def forward(self, images: Tensor) -> Tensor:
        """Turn RGB images [B, 3, H, W], from 0 to 1, into a map [B, 19, H / 32, W / 32]."""
        texture = F.conv2d(images.mean(dim=1, keepdim=True), self.filters, padding=RADIUS).abs()
        return F.avg_pool2d(torch.cat([images, texture], dim=1), CELL_PIXELS)
