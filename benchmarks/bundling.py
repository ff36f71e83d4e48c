"""Turning a trained run into a model that the package can bundle."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from caption.saving.saved_model import WEIGHTS_NAME, SavedModel, write_tensors
from multiview_core.speed.hardware import CPU


def bundle(run: Path, folder: Path, pointer_bonus: float = 0.0, **decoding: Any) -> Path:
    """Write the model in fp16, with these decoding defaults, and its pointers' logits raised."""
    model = SavedModel.load(run, CPU)
    defaults = replace(model.spec.decoding, **decoding)
    replace(model.spec, decoding=defaults).write(folder)
    model.network.get_parameter("output.bias").sub_(pointer_bonus)
    weights = {
        name: tensor.half() if tensor.is_floating_point() else tensor
        for name, tensor in model.network.state_dict().items()
    }
    write_tensors(folder / WEIGHTS_NAME, weights)
    return folder
