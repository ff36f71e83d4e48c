"""`siglip2`: the image tower of SigLIP 2 (Tschannen et al., 2025), as a grid of 7×7 cells.

`siglip2-merged:PAIRS` is faster and coarser: each block merges that many pairs of similar tokens.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from extract.views.base import Picture, ViewRequest
from extract.views.feature_map import squash
from extract.views.siglip_tower import ImageTower, TowerShape
from extract.views.text_tower import TowerView
from multiview_core.errors import InputError
from multiview_core.weights.checkpoint import load_strictly, read_checkpoint
from multiview_core.weights.hub import find_weights
from multiview_core.weights.unfilled import unfilled

REPOSITORY = "google/siglip2-base-patch16-224"
SHAPE = TowerShape()
MAX_MERGES = SHAPE.side**2 // SHAPE.blocks
FLOAT_PROBE_SIDE = 2 * SHAPE.patch
"""A corner of the probe picture is enough to check a fast copy, unless int8 is fitted to it."""
_ARCHITECTURE = {
    "config": {"architectures": ["SiglipModel"], "text_config": {"vocab_size": 256_000}},
    "mean": [0.5] * 3,
    "std": [0.5] * 3,
}


class Siglip(TowerView):
    repository = REPOSITORY
    takes_int8 = True

    def __init__(self, request: ViewRequest) -> None:
        self.request, self.device, self.merges = request, request.device, _merges(request)
        self.architecture = _ARCHITECTURE | ({"merges": self.merges} if self.merges else {})
        self.conversion = {"transformer": True}
        self.resize = replace(squash(request, (224, 224)), method="bilinear")  # as in its training
        self.weights = find_weights(request.weights, REPOSITORY)
        self.model = _read_tower(self.weights.path, request.name).to(self.device)
        self.lay_out_grid(request)

    def map_shape(self, request: ViewRequest) -> tuple[int, int, int]:
        width, height = self.resize.target(1, 1)
        if min(width, height) < SHAPE.patch:
            raise InputError(f"{request.name} needs an --image-size of {SHAPE.patch} or more.")
        return SHAPE.width, height // SHAPE.patch, width // SHAPE.patch

    def feature_map(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.model(inputs, self.merges)

    def prepare(self, device: torch.device, dtype: torch.dtype) -> torch.dtype:
        self._probe_side = None if dtype == torch.int8 else FLOAT_PROBE_SIDE
        return super().prepare(device, dtype)

    def probe(self, picture: Picture) -> np.ndarray:
        """Merge nothing, because rounding decides among the many equal patches of a probe."""
        side = self._probe_side
        maps, summary = self.model(self.inputs([picture])[:, :, :side, :side])
        return torch.cat([maps.mean(dim=(2, 3)), summary]).float().cpu().numpy()


def _merges(request: ViewRequest) -> int:
    if request.argument not in ("", *map(str, range(1, MAX_MERGES + 1))):
        raise InputError(
            f"{request.name} must end with a number of pairs from 1 to {MAX_MERGES}, as in "
            "siglip2-merged:8."
        )
    return int(request.argument or 0)


def _read_tower(path: Path, view: str) -> ImageTower:
    """Load the checkpoint's image half. The rest of the file is mapped, and never read."""
    with unfilled():
        tower = ImageTower(SHAPE)
    towers = nn.ModuleDict({"vision_model": tower})
    text_half = "text_model.*", "logit_scale", "logit_bias"
    load_strictly(towers, read_checkpoint(path), path=path, view=view, ignore=text_half)
    return tower.eval().requires_grad_(False)


def load(request: ViewRequest) -> Siglip:
    return Siglip(request)
