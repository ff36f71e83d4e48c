"""Bottom-up attention's Caffe detectors, as MILVLG/bottom-up-attention.pytorch lays them out.

Shapes are those of `two_stage`. Where these differ from a stock C4 Faster R-CNN, it is to keep
Caffe's results: the stem's pooling, the anchors, the +1 in a box's width, and ROIPool.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import nn
from torch.nn import functional as F
from torchvision.ops import nms

from extract.detectors.roi_pool import roi_pool
from extract.detectors.selection import inclusive_to_exclusive
from extract.detectors.two_stage import (
    ATTRIBUTES,
    CLASSES,
    PRE_NMS_COUNT,
    PROPOSAL_NMS_THRESHOLD,
    STRIDE,
    TwoStageDetector,
    anchor_generator,
    decode,
    named,
    per_anchor,
)

PIXEL_MEAN = (102.9801, 115.9465, 122.7717)
PRE_ACTIVATION_EPS = 2e-5
PROPOSAL_COUNT = 300
MIN_PROPOSAL_SIDE = 16
"""Smaller proposals are dropped. The side is measured in pixels of the original image."""
POOLED_SIDE = 14

_ANCHOR_SCALES = (4, 8, 16, 32)
_ANCHOR_SHAPES = ((23, 12), (16, 16), (11, 22))
"""A 16-pixel cell at the ratios 1:2, 1:1 and 2:1, in whole pixels."""
_EMBEDDING_WIDTH = 256
_CPU_CHUNK, _ACCELERATOR_CHUNK = 16, 150
"""Boxes that pass through res5 together. Each takes 1.6 MB for one layer's output."""


class CaffeRCNN(TwoStageDetector):
    """`depths` counts the blocks of res2 to res5, and `stem_width` scales every layer."""

    foreground = slice(1, None)
    caffe_boxes = True

    def __init__(self, depths: Sequence[int], *, pre_activation: bool, stem_width: int = 64):
        super().__init__()
        self.pre_activation = pre_activation
        self.width = 32 * stem_width
        self.architecture = {
            "network": "caffe-faster-rcnn",
            "depths": list(depths),
            "pre_activation": pre_activation,
            "bgr_mean": [0.0] * 3 if pre_activation else list(PIXEL_MEAN),
            "pooling": f"roi-pool-{POOLED_SIDE}",
        }

        def stage(index: int, stride: int, dilation: int = 1) -> nn.Sequential:
            outputs = 4 * stem_width * 2**index
            inputs = outputs // 2 if index else stem_width
            block = PreActivationBlock if pre_activation else _bottleneck
            first = block(inputs, outputs, stride, dilation)
            rest = (block(outputs, outputs, 1, dilation) for _ in range(depths[index] - 1))
            return nn.Sequential(first, *rest)

        stem = _stem(stem_width, pre_activation)
        self.backbone = nn.Sequential(
            OrderedDict(stem=stem, res2=stage(0, 1), res3=stage(1, 2), res4=stage(2, 2))
        )
        self.proposal_generator: Any = CaffeRPN(self.width // 2, self.width // 4)
        self.roi_heads = named(
            res5=stage(3, stride=2) if pre_activation else stage(3, stride=1, dilation=2),
            res5_bn=_norm(self.width) if pre_activation else nn.Identity(),
            box_predictor=named(
                cls_score=nn.Linear(self.width, CLASSES + 1),
                cls_embed=nn.Embedding(CLASSES + 1, _EMBEDDING_WIDTH),
                attr_linear1=nn.Linear(self.width + _EMBEDDING_WIDTH, self.width // 4),
                attr_linear2=nn.Linear(self.width // 4, ATTRIBUTES + 1),
            ),
        )
        self.pool = roi_pool
        if pre_activation:
            self.roi_heads.res5[0].input_is_activated = True

    def feature_maps(self, images: torch.Tensor) -> torch.Tensor:
        if self.pre_activation:
            # The RPN and the pooling both read what res5's first norm and ReLU give.
            return self.roi_heads.res5[0].norm(self.backbone(images)).relu_()
        return self.backbone(images - images.new_tensor(PIXEL_MEAN).view(3, 1, 1))

    def propose(
        self, feature_map: torch.Tensor, size: tuple[int, int], scale: torch.Tensor
    ) -> torch.Tensor:
        return self.proposal_generator(feature_map, size, scale)

    def region_features(self, feature_map: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        features = []
        for chunk in boxes.split(_CPU_CHUNK if boxes.is_cpu else _ACCELERATOR_CHUNK):
            crops = self.roi_heads.res5(self.pool(feature_map, chunk, POOLED_SIDE, 1 / STRIDE))
            if self.pre_activation:
                crops = self.roi_heads.res5_bn(crops).relu_()
            features.append(crops.mean(dim=(2, 3), dtype=torch.float32))
        return torch.cat(features)

    def classify(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # The layouts name these four layers differently, but have them in one order.
        classifier, embedding, hidden, output = self.roi_heads.box_predictor.children()
        classes = classifier(features).float()
        # The likeliest class conditions the attributes even when it is the background.
        joined = torch.cat([features, embedding(classes.argmax(dim=1))], dim=1)
        attributes = output(hidden(joined).relu_()).float()
        return classes.softmax(dim=1), attributes.softmax(dim=1)


class CaffeRPN(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        anchors = caffe_anchors()
        self.anchor_generator = anchor_generator(list(_ANCHOR_SCALES))
        # Unlike the stock buffer this one is persistent, so a checkpoint's anchors replace it.
        self.anchor_generator.cell_anchors.register_buffer("0", anchors)
        self.rpn_head = named(
            conv=nn.Conv2d(inputs, hidden, 3, padding=1),
            objectness_logits=nn.Conv2d(hidden, 2 * len(anchors), 1),
            anchor_deltas=nn.Conv2d(hidden, 4 * len(anchors), 1),
        )

    def forward(
        self, feature_map: torch.Tensor, size: tuple[int, int], scale: torch.Tensor
    ) -> torch.Tensor:
        hidden = self.rpn_head.conv(feature_map).relu_()
        # The publishers rank by the softmax, which can saturate in float32 and so differs from
        # ranking by logits.
        logits = self.rpn_head.objectness_logits(hidden).float().contiguous()
        scores = per_anchor(logits.unflatten(1, (2, -1)).softmax(dim=1)[:, 1])
        anchors = inclusive_to_exclusive(self.anchor_generator([feature_map])[0].tensor)
        boxes = decode(self.rpn_head.anchor_deltas(hidden), anchors)
        boxes = boxes.clamp(min=0).minimum(boxes.new_tensor(size[::-1] * 2) - 1)

        spans = boxes[:, 2:] - boxes[:, :2]
        large = ((spans > 0) & (spans + 1 > MIN_PROPOSAL_SIDE * scale[:2])).all(dim=1)
        boxes, scores = boxes[large], scores[large]
        # Their RPN and their NMS each sort unstably. Doing both breaks ties as they do.
        scores, best = (part[:PRE_NMS_COUNT] for part in scores.sort(descending=True))
        boxes, order = boxes[best], scores.sort(descending=True).indices
        kept = nms(inclusive_to_exclusive(boxes[order]), scores[order], PROPOSAL_NMS_THRESHOLD)
        return boxes[order[kept].sort().values[:PROPOSAL_COUNT]]


class PreActivationBlock(nn.Module):
    """A ResNet v2 bottleneck. A checkpoint keeps each inner norm under the layer that it feeds."""

    def __init__(self, inputs: int, outputs: int, stride: int, dilation: int) -> None:
        super().__init__()
        inner = outputs // 4
        self.input_is_activated = False
        self.norm = _norm(inputs)
        self.shortcut = (
            nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None
        )
        self.conv1 = nn.Conv2d(inputs, inner, 1, bias=False)
        self.conv2 = nn.Conv2d(inner, inner, 3, stride, dilation, dilation, bias=False)
        self.conv3 = nn.Conv2d(inner, outputs, 1, bias=False)
        self.conv2.norm, self.conv3.norm = _norm(inner), _norm(inner)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = activated = x if self.input_is_activated else self.norm(x).relu_()
        out = self.conv1(out)
        for conv in (self.conv2, self.conv3):
            out = conv(conv.get_submodule("norm")(out).relu_())
        return out.add_(x if self.shortcut is None else self.shortcut(activated))


def caffe_anchors() -> torch.Tensor:
    """Return the 12 anchor boxes, centred on the first cell."""
    sides = [(w * scale, h * scale) for w, h in _ANCHOR_SHAPES for scale in _ANCHOR_SCALES]
    reach = (torch.tensor(sides, dtype=torch.float32, device="cpu") - 1) / 2
    return torch.cat([-reach, reach], dim=1) + (STRIDE - 1) / 2


def _norm(channels: int) -> nn.Module:
    return FrozenBatchNorm2d(channels, eps=PRE_ACTIVATION_EPS)


def _bottleneck(inputs: int, outputs: int, stride: int, dilation: int) -> nn.Module:
    return BottleneckBlock(
        inputs,
        outputs,
        bottleneck_channels=outputs // 4,
        stride=stride,
        dilation=dilation,
        norm="FrozenBN",
        stride_in_1x1=True,
    )


def _stem(width: int, pre_activation: bool) -> nn.Module:
    norm = _norm(width) if pre_activation else FrozenBatchNorm2d(width)
    layers = OrderedDict(
        # The input's norm cannot be folded, because the convolution pads its result with zeros.
        norm=_norm(3) if pre_activation else nn.Identity(),
        conv1=Conv2d(3, width, 7, stride=2, padding=3, bias=False, norm=norm, activation=F.relu_),
        pool=nn.MaxPool2d(3, stride=2, ceil_mode=True),
    )
    return nn.Sequential(layers)
