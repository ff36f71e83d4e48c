"""A Faster R-CNN that also names an attribute of each region (Anderson et al., CVPR 2018).

Shapes: R regions, W feature width, A attributes, M attribute slots of a region.
"""

from typing import Any

import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.structures import Boxes
from torch import Tensor, nn

ATTRIBUTE_LOSS_WEIGHT = 0.5


class AttributeHead(nn.Module):
    """Reads a region's feature together with an embedding of its class."""

    def __init__(self, width: int, classes: int, attributes: int) -> None:
        super().__init__()
        embedded, hidden = max(width // 8, 16), max(width // 4, 32)
        self.embedding = nn.Embedding(classes, embedded)
        self.hidden = nn.Linear(width + embedded, hidden)
        self.output = nn.Linear(hidden, attributes)
        nn.init.normal_(self.embedding.weight, std=0.01)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return attribute logits [R, A] for regions with these features [R, W] and classes [R]."""
        joined = torch.cat([features, self.embedding(labels)], dim=1)
        return self.output(self.hidden(joined).relu())

    def loss(self, features: Tensor, labels: Tensor, attributes: Tensor) -> Tensor:
        """Cross-entropy in which a region's attributes ([R, M], padded with -1) share the target.

        A region without any costs nothing: annotators name few of the attributes that hold.
        """
        named = attributes >= 0
        log_probs = self(features, labels).float().log_softmax(dim=1)
        costs = -(log_probs.gather(1, attributes.clamp(min=0)) * named).sum(dim=1)
        counts = named.sum(dim=1)
        return (costs / counts.clamp(min=1)).sum() / (counts > 0).sum().clamp(min=1)


class AttributeRCNN(GeneralizedRCNN):
    """The stock model and its tensor names, in any layout, with an optional attribute head."""

    def __init__(self, config: Any, attributes: int = 0) -> None:
        super().__init__(**GeneralizedRCNN.from_config(config))
        self.width = self.roi_heads.box_predictor.cls_score.in_features
        classes = self.roi_heads.num_classes
        self.attribute_head = AttributeHead(self.width, classes, attributes) if attributes else None

    def resnet(self) -> nn.ModuleDict:
        """Return the stem and the stages. In a C4 model, the last stage is the region head."""
        trunk: Any = getattr(self.backbone, "bottom_up", self.backbone)
        stages = nn.ModuleDict(dict(trunk.named_children()))
        if isinstance(self.roi_heads, Res5ROIHeads):
            stages["res5"] = self.roi_heads.res5
        return stages

    def region_features(self, maps: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
        """Return the features [R, W] that the classifier reads for each image's boxes."""
        heads = self.roi_heads
        levels = [maps[name] for name in heads.in_features]
        if isinstance(heads, Res5ROIHeads):
            return heads.res5(heads.pooler(levels, boxes)).mean(dim=(2, 3))
        return heads.box_head(heads.box_pooler(levels, boxes)).flatten(1)

    def forward(self, batch: list[dict[str, Any]]) -> Any:
        if not self.training:
            return self.inference(batch)
        images = self.preprocess_image(batch)
        targets = [sample["instances"].to(self.device) for sample in batch]
        maps = self.backbone(images.tensor.contiguous(memory_format=torch.channels_last))
        proposals, losses = self.proposal_generator(images, maps, targets)
        sampled = self.roi_heads.label_and_sample_proposals(proposals, targets)
        features = self.region_features(maps, [regions.proposal_boxes for regions in sampled])
        predictor = self.roi_heads.box_predictor
        losses |= predictor.losses(predictor(features), sampled)
        if self.attribute_head is not None:
            labels = torch.cat([regions.gt_classes for regions in sampled])
            attributes = torch.cat([regions.gt_attributes for regions in sampled])
            found = labels < self.roi_heads.num_classes
            loss = self.attribute_head.loss(features[found], labels[found], attributes[found])
            losses["loss_attribute"] = ATTRIBUTE_LOSS_WEIGHT * loss
        return losses
