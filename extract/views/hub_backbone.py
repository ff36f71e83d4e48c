"""`dinov2-s`, and `hf:NAME` for a backbone or an image tower: a transformers model as a grid."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from extract.views.base import ViewRequest
from extract.views.feature_map import IMAGENET, GridView, squash, tokens_to_map
from extract.views.text_tower import TOKENIZER_FILES, TextTower
from extract.views.transformers_model import build_model
from multiview_core.errors import InputError
from multiview_core.speed.conversion import Converter
from multiview_core.speed.hardware import Hardware
from multiview_core.weights.hub import find_weights

_DINOV2_SMALL = {
    "architectures": ["Dinov2Model"],
    "hidden_size": 384,
    "num_attention_heads": 6,
    "num_hidden_layers": 12,
    "image_size": 518,
    "patch_size": 14,
}


class HubBackbone(GridView):
    def __init__(self, request: ViewRequest, repository: str, architecture: dict[str, Any]) -> None:
        self.architecture, self.device = architecture, request.device
        self._request, self._repository = request, repository
        self.resize = squash(request, (224, 224))
        self.weights = find_weights(request.weights, repository)
        self.model = build_model(request, architecture["config"], self.weights).base_model
        self._is_tower = hasattr(self.model, "vision_model") and hasattr(self.model, "text_model")
        if self._is_tower:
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
        return maps, outputs.pooler_output if self._is_tower else summary

    def text_tower(self, hardware: Hardware) -> Callable[[Sequence[str]], np.ndarray]:
        if not self._is_tower:
            return super().text_tower(hardware)
        towers = build_model(self._request, self.architecture["config"], self.weights).base_model
        folder = self.weights.path.parent
        whole = all((folder / name).exists() for name in TOKENIZER_FILES)
        source = str(folder) if whole else self._repository
        converter = Converter(hardware.device, self.precision(hardware), **self.conversion)
        return TextTower(self.name, source, towers, converter)


def load(request: ViewRequest) -> HubBackbone:
    view = HubBackbone(request, "facebook/dinov2-small", {"config": _DINOV2_SMALL, **IMAGENET})
    view.takes_int8, view.conversion = True, {"transformer": True, "fused_in_bf16": True}
    return view
