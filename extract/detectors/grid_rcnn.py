"""The ResNeXt detector of facebookresearch/grid-feats-vqa: a DC5 Faster R-CNN that pools 1×1.

Shapes are those of `two_stage`.
"""

from collections.abc import Sequence

import torch
from detectron2.modeling.backbone.resnet import BasicStem, BottleneckBlock, ResNet
from detectron2.modeling.proposal_generator.rpn import StandardRPNHead
from torch import nn
from torchvision.ops import roi_align

from extract.detectors.two_stage import (
    ATTRIBUTES,
    CLASSES,
    STRIDE,
    TwoStageDetector,
    anchor_generator,
    named,
    per_anchor,
    top_proposals,
)

PIXEL_MEAN = (103.53, 116.28, 123.675)
PIXEL_STD = (57.375, 57.12, 58.395)
PROPOSAL_COUNT = 1000

_GROUPS = 32
_EMBEDDING_WIDTH = 256


class GridRCNN(TwoStageDetector):
    """`depths` counts the blocks of res2 to res5, and `stem_width` scales every layer."""

    foreground = slice(CLASSES)  # the attributes have no background column
    caffe_boxes = False

    def __init__(self, depths: Sequence[int], *, stem_width: int = 64) -> None:
        super().__init__()
        self.width = 32 * stem_width
        self.architecture = {
            "network": "grid-faster-rcnn",
            "depths": list(depths),
            "bgr_mean": list(PIXEL_MEAN),
            "bgr_std": list(PIXEL_STD),
            "pooling": "roi-align-1",
        }
        widths = [stem_width] + [4 * stem_width * 2**index for index in range(4)]
        stages = [
            ResNet.make_stage(
                BottleneckBlock,
                depths[index],
                in_channels=widths[index],
                out_channels=widths[index + 1],
                bottleneck_channels=widths[index + 1],
                num_groups=_GROUPS,
                stride_per_block=[stride] + [1] * (depths[index] - 1),
                dilation=dilation,
                norm="FrozenBN",
            )
            for index, (stride, dilation) in enumerate([(1, 1), (2, 1), (2, 1), (1, 2)])
        ]
        self.backbone = ResNet(BasicStem(3, stem_width, norm="FrozenBN"), stages)
        anchors = anchor_generator([32, 64, 128, 256, 512])
        self.proposal_generator = named(
            anchor_generator=anchors,
            rpn_head=StandardRPNHead(in_channels=self.width, num_anchors=anchors.num_anchors[0]),
        )
        hidden = self.width // 2
        self.roi_heads = named(
            box_head=named(fc1=nn.Linear(self.width, hidden), fc2=nn.Linear(hidden, hidden)),
            box_predictor=named(
                cls_score=nn.Linear(hidden, CLASSES + 1),
            ),
            attribute_predictor=named(
                obj_embed=nn.Embedding(CLASSES + 1, _EMBEDDING_WIDTH),
                fc=nn.Sequential(nn.Linear(hidden + _EMBEDDING_WIDTH, hidden // 2), nn.ReLU()),
                attr_score=nn.Linear(hidden // 2, ATTRIBUTES),
            ),
        )

    def feature_maps(self, images: torch.Tensor) -> torch.Tensor:
        mean, std = images.new_tensor([PIXEL_MEAN, PIXEL_STD]).view(2, 3, 1, 1)
        return self.backbone((images - mean) / std)["res5"]

    def propose(
        self, feature_map: torch.Tensor, size: tuple[int, int], scale: torch.Tensor
    ) -> torch.Tensor:
        [scores], [deltas] = self.proposal_generator.rpn_head([feature_map])
        [anchors] = self.proposal_generator.anchor_generator([feature_map])
        return top_proposals(per_anchor(scores), deltas, anchors.tensor, size, PROPOSAL_COUNT)

    def region_features(self, feature_map: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        pooled = roi_align(
            feature_map.float(), [boxes], 1, 1 / STRIDE, sampling_ratio=2, aligned=True
        )
        return pooled.flatten(1)

    def classify(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        box_head, head = self.roi_heads.box_head, self.roi_heads.attribute_predictor
        hidden = box_head.fc2(box_head.fc1(features).relu_()).relu_()
        classes = self.roi_heads.box_predictor.cls_score(hidden).float()
        # This head was trained on objects only, so it has never seen the background's embedding.
        embedded = head.obj_embed(classes[:, self.foreground].argmax(dim=1))
        attributes = head.attr_score(head.fc(torch.cat([hidden.float(), embedded], dim=1))).float()
        return classes.softmax(dim=1), attributes.softmax(dim=1)
