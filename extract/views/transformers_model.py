"""Building a transformers model from a recipe's JSON and a checkpoint, with all of its weights."""

from typing import Any

import torch
import transformers

from extract.checkpoint import read_checkpoint
from extract.store.errors import InputError
from extract.views.base import ViewRequest
from extract.weights import WeightsFile

# Settings that say nothing about the features, or that could make transformers fetch code.
_DROPPED = (
    "_",
    "attn_implementation",
    "auto_map",
    "dtype",
    "experts_implementation",
    "label2id",
    "quantization_config",
    "torch_dtype",
    "transformers_version",
    "use_pretrained_backbone",
)


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: plain_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith(_DROPPED)
    }


def build_model(request: ViewRequest, config: dict[str, Any], weights: WeightsFile) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    class_name = str((config.get("architectures") or [None])[0])
    model_class: Any = getattr(transformers, class_name, None)
    if not (
        isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)
    ):
        raise InputError(
            f"{request.name} is a {class_name}, which is not part of transformers "
            f"{transformers.__version__}. Code from a model's repository is never run."
        )
    model, report = model_class.from_pretrained(  # type: ignore[attr-defined]
        None,
        config=model_class.config_class.from_dict(plain_config(config)),  # type: ignore[attr-defined]
        state_dict=read_checkpoint(weights.path),
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # reported below
    )
    faults = {
        "missing": report["missing_keys"],
        "unexpected": [k for k in report["unexpected_keys"] if "num_batches_tracked" not in k],
        "of the wrong shape": [key for key, *_ in report["mismatched_keys"]],
    }
    if found := [f"{len(keys)} {fault} ({min(keys)}…)" for fault, keys in faults.items() if keys]:
        raise InputError(
            f"{weights.path} does not hold the tensors of {request.name}: {', '.join(found)}. "
            f"Pass the right file as --weights {request.name}=PATH."
        )
    return model.eval().requires_grad_(False)
