"""ImageNet ResNets as timm and torchvision name their tensors, loaded into detectron2's."""

import re
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from extract.detectors.attribute_rcnn import AttributeRCNN
from extract.detectors.training.options import BACKBONES
from multiview_core.errors import InputError, JobError
from multiview_core.weights.checkpoint import load_strictly, read_checkpoint

_FILE = "model.safetensors"
_RENAMES = (
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    *((rf"^layer{stage}\.", f"res{stage + 1}.") for stage in range(1, 5)),
)


def imagenet_weights(backbone: str) -> Path:
    repository = BACKBONES[backbone].repository
    if isinstance(cached := try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's client raises its own, httpx's and the system's errors
        cause = str(error).partition("\n")[0].rstrip(".")
        raise JobError(
            f"Cannot download the ImageNet weights of {backbone}: {cause}. Get {_FILE} from "
            f"{repository} on the Hugging Face hub and pass it as --weights PATH."
        ) from error


def load_imagenet(model: AttributeRCNN, path: Path) -> None:
    resnet = model.resnet()
    tensors = {_rename(name): tensor for name, tensor in read_checkpoint(path).items()}
    unused = ["fc.*"] if "res5" in resnet else ["fc.*", "res5.*"]
    try:
        load_strictly(resnet, tensors, path=path, view="this --backbone", ignore=unused)
    except InputError as error:
        faults = str(error).partition(" Pass the right file")[0]
        raise InputError(f"{faults} --weights takes it as timm or torchvision saves it.") from error


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
