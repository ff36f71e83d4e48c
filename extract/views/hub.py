"""`hf:NAME`: a transformers model, which its config shows to be a detector or a backbone."""

from typing import Any

from extract.views.base import View, ViewRequest
from extract.views.feature_map import IMAGENET
from extract.views.hub_backbone import HubBackbone
from extract.views.hub_detector import HubDetector
from extract.views.transformers_model import plain_config
from multiview_core.files.text import read_json
from multiview_core.weights.hub import hub_file


def load(request: ViewRequest) -> View:
    architecture = request.architecture or _read_architecture(request)
    view_class = HubDetector if _detects(architecture["config"]) else HubBackbone
    return view_class(request, request.argument, architecture)


def _detects(config: dict[str, Any]) -> bool:
    return any(name.endswith("ForObjectDetection") for name in config.get("architectures") or ())


def _read_architecture(request: ViewRequest) -> dict[str, Any]:
    given = request.weights.given
    source = str(given) if given is not None and given.is_dir() else request.argument
    config = plain_config(read_json(hub_file(source, ["config.json"], request.name)))
    processor = read_json(hub_file(source, ["preprocessor_config.json"], request.name))
    architecture: dict[str, Any] = {"config": config, "mean": [0.0] * 3, "std": [1.0] * 3}
    if processor.get("do_normalize", True):
        architecture |= {name: processor.get(f"image_{name}", IMAGENET[name]) for name in IMAGENET}
    size = processor.get("size")
    if _detects(config) and isinstance(size, dict) and "height" in size:  # such as RT-DETR
        architecture["fixed_size"] = [size["width"], size["height"]]
    return architecture
