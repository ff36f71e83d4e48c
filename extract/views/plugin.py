"""A backbone that another package provides through an entry point."""

import hashlib
from pathlib import Path

import torch
from torch import nn

from extract.views.base import ViewRequest
from extract.views.feature_map import GridView, squash
from extract.views.registry import find_plugin
from multiview_core.errors import InputError
from multiview_core.weights.search import WeightsFile


class PluginBackbone(GridView):
    def __init__(self, request: ViewRequest) -> None:
        self.name, self.device = request.name, request.device
        if request.weights.given is not None:
            raise InputError(f"The plug-in {self.name} loads its own weights. Leave out --weights.")
        self.model = _build(self.name)
        self.weights = WeightsFile(Path(), _tensors_hash(self.model), 0)
        known = request.weights.recorded is not None
        if not known and _tensors_hash(_build(self.name)) != self.weights.sha256:
            raise InputError(
                f"The plug-in {self.name} has other weights each time that it is called, so its "
                "features could never be made again. Have it load all of its weights."
            )
        self.architecture = {"mean": [0.0] * 3, "std": [1.0] * 3}
        self.resize = squash(request, (224, 224))
        self.model.to(self.device)
        self.lay_out_grid(request)

    def feature_map(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = self.model(inputs.contiguous())
        if not (isinstance(maps, torch.Tensor) and maps.ndim == 4):
            found = list(maps.shape) if isinstance(maps, torch.Tensor) else type(maps).__name__
            raise InputError(f"The plug-in {self.name} must give a map [B, C, h, w], not {found}.")
        return maps, maps.mean((2, 3))


def _build(name: str) -> nn.Module:
    entry = find_plugin(name)
    assert entry is not None
    plugin = f"The plug-in {name} ({entry.value})"
    try:
        model = entry.load()()
    except Exception as error:  # another package's code may raise anything
        raise InputError(f"{plugin} cannot be loaded: {error!r}.") from error
    if not isinstance(model, nn.Module):
        raise InputError(f"{plugin} must return an nn.Module, not {type(model).__name__}.")
    return model.float().eval().requires_grad_(False)


def _tensors_hash(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted([*model.named_parameters(), *model.named_buffers()]):
        digest.update(f"{name} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy(force=True).tobytes())
    return digest.hexdigest()


def load(request: ViewRequest) -> PluginBackbone:
    return PluginBackbone(request)
