"""`hf:NAME` for a backbone or an image tower: a transformers model as a grid."""

import inspect
from typing import Any

import torch

from extract.views.base import ViewRequest
from extract.views.feature_map import squash, tokens_to_map
from extract.views.text_tower import TowerView
from extract.views.transformers_model import build_model
from multiview_core.errors import InputError
from multiview_core.weights.hub import find_weights


class HubBackbone(TowerView):
    def __init__(self, request: ViewRequest, repository: str, architecture: dict[str, Any]) -> None:
        self.architecture, self.device = architecture, request.device
        self.request, self.repository = request, repository
        self.resize = squash(request, (224, 224))
        self.weights = find_weights(request.weights, repository)
        self.model = build_model(request, architecture["config"], self.weights).base_model
        self.has_text_tower = {"vision_model", "text_model"} <= set(dir(self.model))
        if self.has_text_tower:
            self.model = self.model.vision_model
        elif self.model.main_input_name != "pixel_values":
            raise InputError(
                f"{request.name} is not a detector, an image backbone, or a pair of image and "
                "text towers such as CLIP."
            )
        self.model.to(self.device)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}
        self.lay_out_grid(request)

    def feature_map(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.model(pixel_values=inputs, **self._options)
        output = outputs.last_hidden_state
        if output.ndim == 4:
            return output, output.mean((2, 3))
        config = self.model.config
        stride = config.patch_size * 2 ** (len(getattr(config, "depths", [0])) - 1)
        maps, summary = tokens_to_map(output, inputs.shape[2] // stride, inputs.shape[3] // stride)
        # A tower's pooled vector is the one that was trained to match captions.
        return maps, outputs.pooler_output if self.has_text_tower else summary
