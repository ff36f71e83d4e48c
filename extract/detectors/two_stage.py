"""What the Visual Genome networks have in common.

Shapes: N images, H × W pixels, h × w cells of D channels, A anchors in a cell, P boxes.
Modules are named as the published checkpoints name their tensors. Boxes here are float32, in
pixels of the resized image.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.proposal_generator.proposal_utils import find_top_rpn_proposals
from torch import nn

STRIDE = 16
CLASSES = 1600
ATTRIBUTES = 400
PRE_NMS_COUNT = 6000
PROPOSAL_NMS_THRESHOLD = 0.7


class TwoStageDetector(nn.Module, ABC):
    """A Faster R-CNN for inference only, cut at the points where a view needs its results."""

    width: int
    """The width of a region's feature."""
    foreground: slice
    """The columns of either result of `classify` that are not background."""
    caffe_boxes: bool
    """Whether a box is x2 − x1 + 1 wide."""
    architecture: dict[str, Any]
    """What the view's recipe records of this network."""

    @abstractmethod
    def feature_maps(self, images: torch.Tensor) -> torch.Tensor:
        """Turn BGR images [N, 3, H, W], from 0 to 255, into feature maps [N, D, h, w]."""

    @abstractmethod
    def propose(
        self, feature_map: torch.Tensor, size: tuple[int, int], scale: torch.Tensor
    ) -> torch.Tensor:
        """Propose boxes [P, 4] on a map [1, D, h, w], best first. There may be none.

        `size` is H and W, and `scale` [4] is what a box of the original was multiplied by.
        """

    @abstractmethod
    def region_features(self, feature_map: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        """Return the float32 features [P, width] of boxes [P, 4] on a map [1, D, h, w]."""

    @abstractmethod
    def classify(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return float32 class and attribute probabilities for each region, in published order."""


def named(**children: nn.Module) -> Any:
    """Make a module that only gives its children their place in a checkpoint's names."""
    return nn.ModuleDict(children)


def anchor_generator(sizes: list[int]) -> DefaultAnchorGenerator:
    with torch.device("cpu"):  # anchors must be real even in a network built on the meta device
        return DefaultAnchorGenerator(
            sizes=[sizes], aspect_ratios=[[0.5, 1.0, 2.0]], strides=[STRIDE], offset=0.0
        )


def per_anchor(output: torch.Tensor) -> torch.Tensor:
    """Flatten an RPN's [1, A·k, h, w] to float32 [h·w·A·k], which is the anchors' order."""
    return output.permute(0, 2, 3, 1).flatten().float()


def decode(deltas: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
    """Apply an RPN's deltas [1, A·4, h, w] to the anchors, and return boxes [h·w·A, 4]."""
    transform = Box2BoxTransform(weights=(1.0, 1.0, 1.0, 1.0))
    return transform.apply_deltas(per_anchor(deltas).view(-1, 4), anchors)


def top_proposals(
    scores: torch.Tensor,
    deltas: torch.Tensor,
    anchors: torch.Tensor,
    size: tuple[int, int],
    count: int,
) -> torch.Tensor:
    """Return an RPN's best `count` boxes by detectron2's rule, from its scores [h·w·A]."""
    [found] = find_top_rpn_proposals(
        [decode(deltas, anchors)[None]],
        [scores[None]],
        [size],
        nms_thresh=PROPOSAL_NMS_THRESHOLD,
        pre_nms_topk=PRE_NMS_COUNT,
        post_nms_topk=count,
        min_box_size=0,
        training=False,
    )
    return found.proposal_boxes.tensor
