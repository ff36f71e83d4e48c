"""Building a transformers model from a recipe's JSON and a checkpoint, with all of its weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from extract.views.base import ViewRequest
from extract.views.budget import within_budget
from multiview_core.errors import InputError
from multiview_core.weights.checkpoint import read_checkpoint
from multiview_core.weights.hub_client import errors_only
from multiview_core.weights.search import WeightsFile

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
# What would have transformers or timm fetch or open something beside the hashed weights.
_REFUSED = ("auto_map", "cache_dir", "checkpoint_path", "pretrained_cfg_overlay")
_TIMM_NAMES = ("architecture", "backbone")  # a colon in one names a repository or a folder
_COUNTS = re.compile(r"num_|depth|layers")
MAX_COUNT = 1_000_000


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: plain_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith(_DROPPED)
    }


def _settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value of a config, at any depth, with the key that it stands under."""
    yield key, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _settings(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _settings(item, key)


def _check(config: dict[str, Any], view: str) -> None:
    for key, value in _settings(config):
        is_remote = key in _TIMM_NAMES and isinstance(value, str) and ":" in value
        if is_remote or (key in _REFUSED and value):
            raise InputError(
                f"The config of {view} sets {key} to {value!r:.80}. A view loads nothing but its "
                "weights, and code from a model's repository is never run."
            )
        if isinstance(value, int) and value > MAX_COUNT and _COUNTS.search(key):
            raise InputError(f"The config of {view} sets {key} above the limit of {MAX_COUNT:,}.")


@contextmanager
def _in_silence() -> Iterator[None]:
    """Hide the bar and the remarks of loading, and then give the caller's settings back."""
    previous = transformers.logging.set_tqdm_hook(
        lambda bar, arguments, options: bar(*arguments, **options | {"disable": True})
    )
    try:
        with errors_only("transformers"):
            yield
    finally:
        transformers.logging.set_tqdm_hook(previous)


@_in_silence()
def build_model(request: ViewRequest, config: dict[str, Any], weights: WeightsFile) -> Any:
    # A config without `architectures`, such as SigLIP 2's, means its type's base model.
    base_model = MODEL_MAPPING_NAMES.get(str(config.get("model_type")))
    class_name = str((config.get("architectures") or [base_model])[0])
    model_class: Any = getattr(transformers, class_name, None)
    if not (
        isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)
    ):
        raise InputError(
            f"{request.name} is a {class_name}, which is not part of transformers "
            f"{transformers.__version__}. Code from a model's repository is never run."
        )
    _check(config := plain_config(config), request.name)
    tensors = read_checkpoint(weights.path)
    try:
        resolved = model_class.config_class.from_dict(config)  # type: ignore[attr-defined]
        _check(resolved.to_dict(), request.name)  # it may have fetched its backbone's config
        with within_budget(request.name, weights):
            model, report = model_class.from_pretrained(  # type: ignore[attr-defined]
                None,
                config=resolved,
                state_dict=tensors,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # reported below
            )
    except (InputError, MemoryError):
        raise
    except Exception as error:  # transformers and the hub's validators raise nearly every type
        detail = " ".join(str(error).split())[:300]
        raise InputError(f"transformers cannot build {request.name}: {detail}") from error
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
