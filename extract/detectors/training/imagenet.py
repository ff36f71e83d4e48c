"""ImageNet ResNets as timm and torchvision name their tensors, loaded into detectron2's."""

import re
from pathlib import Path

from extract.detectors.attribute_rcnn import AttributeRCNN
from extract.detectors.training.options import BACKBONES
from multiview_core.errors import InputError, JobError
from multiview_core.weights.checkpoint import load_strictly, read_checkpoint
from multiview_core.weights.hub import hub_file

_RENAMES = (
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    *((rf"^layer{stage}\.", f"res{stage + 1}.") for stage in range(1, 5)),
)


def imagenet_weights(backbone: str) -> Path:
    """Return the file of the backbone's ImageNet weights, which is downloaded if need be."""
    repository = BACKBONES[backbone].repository
    try:
        return hub_file(repository, ["model.safetensors"], "detector-train", "--weights PATH")
    except InputError as error:  # the repository's name is ours, so the user's input is sound
        raise JobError(str(error)) from error


def load_imagenet(model: AttributeRCNN, path: Path) -> None:
    resnet = model.resnet()
    tensors = {_rename(name): tensor for name, tensor in read_checkpoint(path).items()}
    unused = ["fc.*"] if "res5" in resnet else ["fc.*", "res5.*"]
    advice = "--weights takes it as timm or torchvision saves it."
    load_strictly(resnet, tensors, path=path, view="this --backbone", ignore=unused, advice=advice)


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
