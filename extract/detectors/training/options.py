"""The options of `detector-train`. Its help reads them, so this module imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from multiview_core.errors import InputError


class Backbone(NamedTuple):
    repository: str
    """Where the Hugging Face hub has the backbone's ImageNet weights."""
    depth: int
    groups: int = 1
    group_width: int = 64


BACKBONES = {
    "r18": Backbone("timm/resnet18.a1_in1k", 18),
    "r34": Backbone("timm/resnet34.a1_in1k", 34),
    "r50": Backbone("timm/resnet50.a1_in1k", 50),
    "r101": Backbone("timm/resnet101.a1_in1k", 101),
    "r152": Backbone("timm/resnet152.a1_in1k", 152),
    "x50": Backbone("timm/resnext50_32x4d.a1_in1k", 50, 32, 4),
    "x101": Backbone("timm/resnext101_32x8d.tv2_in1k", 101, 32, 8),
}
PRESETS = ("small", "fpn", "c4")


@dataclass(frozen=True)
class TrainingOptions:
    images: Path
    annotations: Path
    """COCO instances JSON, or Visual Genome's folder or one of its files of objects."""
    backbone: str
    out: Path
    val_annotations: Path | None = None
    """What is scored. By default a part of `annotations` is held out."""
    val_images: Path | None = None
    """The folder of the validation photos, by default `images`."""
    leave_out: frozenset[str] = frozenset()
    """Photos never to train on, by a caption set's file names or COCO ids."""
    weights: Path | None = None
    """The backbone's ImageNet weights, named as timm and torchvision do. None downloads them."""
    preset: str | None = None
    """By default, that of the run being resumed, else `fpn` on a GPU and `small` on a CPU."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Values for detectron2's dotted keys, such as `SOLVER.MAX_ITER`."""
    device: str | None = None
    """`cpu`, `cuda` or `cuda:N`, by default the best one present."""
    gpus: int = 1
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.val_images is not None and self.val_annotations is None:
            raise InputError("--val-images needs --val-annotations.")
        if self.gpus < 1:
            raise InputError(f"--gpus must be at least 1, not {self.gpus}.")
