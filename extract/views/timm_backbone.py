"""`r50`, `r18`, `vgg16` and `timm:NAME`: timm's backbones as grids."""

import math
from typing import Any

import timm
import torch

from extract.views.base import ViewRequest
from extract.views.feature_map import GridView, squash, tokens_to_map
from multiview_core.errors import InputError
from multiview_core.weights.checkpoint import read_checkpoint
from multiview_core.weights.hub import WEIGHTS_NAMES, find_weights

_MODELS = {"r50": "resnet50.a1_in1k", "r18": "resnet18.a1_in1k", "vgg16": "vgg16.tv_in1k"}


class TimmBackbone(GridView):
    def __init__(self, request: ViewRequest) -> None:
        config = _pretrained_config(request)
        name = f"{config.architecture}.{config.tag}" if config.tag else config.architecture
        self.architecture = {"timm": name, "mean": list(config.mean), "std": list(config.std)}
        self.device = request.device
        self.resize = squash(request, (config.input_size[2], config.input_size[1]))
        files: tuple[str, ...] = WEIGHTS_NAMES
        if special := config.hf_hub_filename:
            safe = special.replace("pytorch_model", "model").rpartition(".")[0] + ".safetensors"
            files = (safe, special)
        self.weights = find_weights(request.weights, config.hf_hub_id or f"timm/{name}", files)
        self.model = self._build(request, name, config).eval().requires_grad_(False)
        if isinstance(self.model, timm.models.VGG):
            del self.model.pre_logits  # 480 MB that no feature passes through
        self.model.to(self.device, memory_format=torch.channels_last)
        self.lay_out_grid(request)

    def feature_map(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.model.forward_features(inputs)
        if output.ndim == 3:
            patches = output.shape[1] - getattr(self.model, "num_prefix_tokens", 0)
            rows = round(math.sqrt(patches * inputs.shape[2] / inputs.shape[3]))
            grid = getattr(getattr(self.model, "patch_embed", None), "grid_size", None)
            if grid is None or math.prod(grid) != patches:
                grid = rows, patches // rows
            return tokens_to_map(output, *grid)
        if getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            output = output.permute(0, 3, 1, 2)
        return output, output.mean((2, 3))

    def _build(self, request: ViewRequest, name: str, config: Any) -> Any:
        """timm's loader converts foreign layouts and resizes position embeddings, strictly."""
        tensors = read_checkpoint(self.weights.path)
        overlay: dict[str, Any] = {"state_dict": tensors, "custom_load": False}
        options: dict[str, Any] = {}
        torchvision_vgg = "classifier.6.weight" in tensors  # only its head's names are foreign
        own = any(f"{conv}.weight" in tensors for conv in _names(config.first_conv))
        if own and not torchvision_vgg:
            # timm's own layout. Without the classifier, a fine-tuned checkpoint fits too.
            heads = tuple(f"{head}." for head in _names(config.classifier))
            overlay["state_dict"] = {k: v for k, v in tensors.items() if not k.startswith(heads)}
            overlay["num_classes"] = options["num_classes"] = 0
        if config.fixed_input_size:
            options["img_size"] = self.resize.target(1, 1)[::-1]
        try:
            return timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay=overlay, **options
            )
        except (RuntimeError, KeyError, AssertionError, ValueError) as error:
            detail = " ".join(str(error).split())[:300]
            raise InputError(
                f"{self.weights.path} does not hold the tensors of {request.name} ({detail}…). "
                f"Pass the right file as --weights {request.name}=PATH."
            ) from error


def _names(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()


def _pretrained_config(request: ViewRequest) -> Any:
    name = _MODELS.get(request.name) or request.argument.removeprefix("timm/")
    name = (request.architecture or {}).get("timm", name)
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # an unknown tag
        config = None
    if config is None:
        close = timm.list_pretrained(name.partition(".")[0][:12] + "*")[:5]
        hint = f" Some that begin alike: {', '.join(close)}." if close else ""
        raise InputError(f"timm has no pretrained model {name!r}.{hint}")
    return config


def load(request: ViewRequest) -> TimmBackbone:
    return TimmBackbone(request)
