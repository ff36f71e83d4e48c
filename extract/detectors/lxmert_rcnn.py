"""Bottom-up attention's R-101, as airsplay/py-bottom-up-attention lays it out for LXMERT.

Its trunk is that of `caffe_rcnn`. Its RPN and its boxes are detectron2's, and its background is
the last class.
"""

from collections.abc import Sequence

import torch
from torch import nn

from extract.detectors.caffe_rcnn import PROPOSAL_COUNT, CaffeRCNN
from extract.detectors.two_stage import (
    ATTRIBUTES,
    CLASSES,
    anchor_generator,
    named,
    per_anchor,
    top_proposals,
)


class LxmertRCNN(CaffeRCNN):
    foreground = slice(None, -1)
    caffe_boxes = False

    def __init__(self, depths: Sequence[int], *, stem_width: int = 64) -> None:
        super().__init__(depths, pre_activation=False, stem_width=stem_width)
        self.architecture["network"] = "lxmert-faster-rcnn"
        generator, hidden = anchor_generator([64, 128, 256, 512]), self.width // 4
        # Unlike the stock buffer this one is persistent, so a checkpoint's anchors replace it.
        generator.cell_anchors.register_buffer("0", anchors := next(iter(generator.cell_anchors)))
        self.proposal_generator = named(
            anchor_generator=generator,
            rpn_head=named(
                conv=nn.Conv2d(self.width // 2, hidden, 3, padding=1),
                objectness_logits=nn.Conv2d(hidden, len(anchors), 1),
                anchor_deltas=nn.Conv2d(hidden, 4 * len(anchors), 1),
            ),
        )
        self.roi_heads.box_predictor = named(
            cls_score=nn.Linear(self.width, CLASSES + 1),
            cls_embedding=nn.Embedding(CLASSES + 1, self.width // 8),
            fc_attr=nn.Linear(self.width + self.width // 8, hidden),
            attr_score=nn.Linear(hidden, ATTRIBUTES + 1),
        )

    def propose(
        self, feature_map: torch.Tensor, size: tuple[int, int], scale: torch.Tensor
    ) -> torch.Tensor:
        head = self.proposal_generator.rpn_head
        hidden = head.conv(feature_map).relu_()
        [anchors] = self.proposal_generator.anchor_generator([feature_map])
        scores = per_anchor(head.objectness_logits(hidden))
        return top_proposals(
            scores, head.anchor_deltas(hidden), anchors.tensor, size, PROPOSAL_COUNT
        )
