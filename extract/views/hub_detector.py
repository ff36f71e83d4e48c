"""`detr-r50`, and `hf:NAME` for a detector of the DETR family.

A region's feature is its box pooled from the last map of the detector's backbone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.ops import box_convert

from extract.images.resize import Resize
from extract.store.record import Regions
from extract.views.base import Picture, ViewRequest
from extract.views.feature_map import IMAGENET, FeatureMapView, pool_boxes
from extract.views.transformers_model import build_model
from multiview_core.errors import InputError
from multiview_core.weights.hub import find_weights

SHORT_SIDE = 480
"""The smallest scale that DETR was trained at: about a third of the work of its usual 800."""
_DETR_R50 = {"architectures": ["DetrForObjectDetection"], "num_labels": 91}
_HEADS = r"class_labels_classifier|bbox_predictor|\b(class|bbox)_embed\.\d+"
"""The layers that give scores and boxes in DETR, and at each layer of its successors."""


class HubDetector(FeatureMapView):
    rank = 20
    batch_size = 8
    takes_int8 = True
    conversion: Mapping[str, Any] = {"fp32_layers": _HEADS}

    def __init__(self, request: ViewRequest, repository: str, architecture: dict[str, Any]) -> None:
        self.architecture, self.device = architecture, request.device
        self.box_rule, self.region_rule = request.box_rule, request.box_rule.describe()
        size = request.image_size or architecture.get("fixed_size") or SHORT_SIDE
        if isinstance(size, int) and "fixed_size" not in architecture:
            self.resize = Resize(size, long_side=size * 5 // 3, method="bilinear")
        else:
            shape = (size, size) if isinstance(size, int) else (size[0], size[1])
            self.resize = Resize(shape, method="bilinear")
        self.weights = find_weights(request.weights, repository)
        self.model = build_model(request, architecture["config"], self.weights)
        if not hasattr(self.model.base_model, "backbone"):
            raise InputError(
                f"{request.name} has no convolutional backbone to pool regions from. hf:NAME "
                "takes detectors of the DETR family, and plain backbones."
            )
        self.model.to(self.device, memory_format=torch.channels_last)
        names = self.model.config.id2label
        self.class_names = [names[label] for label in sorted(names)]
        with torch.inference_mode():
            self.width = self.feature_map(torch.zeros(1, 3, 64, 64, device=self.device))[0].shape[1]

    def probe(self, picture: Picture) -> np.ndarray:
        self.own_regions([picture])  # pooling alone would never run the transformer
        return super().probe(picture)

    def feature_map(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return _last_map(self.model.base_model.backbone(inputs, torch.ones_like(inputs[:, 0])))

    def own_regions(self, pictures: Sequence[Picture]) -> list[Regions]:
        seen: list[Any] = []
        backbone = self.model.base_model.backbone
        with backbone.register_forward_hook(lambda _, __, output: seen.append(output)):
            output = self.model(pixel_values=self.inputs(pictures))
        logits, classes = output.logits.float().cpu(), len(self.class_names)
        # DETR has a last class for "no object"; its successors score each class alone.
        odds = logits.softmax(-1)[..., :classes] if logits.shape[-1] > classes else logits.sigmoid()
        scores, labels = odds.max(-1)
        corners = box_convert(output.pred_boxes.float().cpu(), "cxcywh", "xyxy").clamp(0, 1)
        kept = [self.box_rule.keep(row) for row in scores]
        boxes = [
            (row[keep] * torch.tensor([picture.width, picture.height] * 2)).numpy()
            for row, keep, picture in zip(corners, kept, pictures, strict=True)
        ]
        pooled = pool_boxes(*_last_map(seen[0]), pictures, boxes)
        return [
            replace(regions, scores=scores[i, keep].numpy(), labels=labels[i, keep].numpy())
            for i, (regions, keep) in enumerate(zip(pooled, kept, strict=True))
        ]


def _last_map(output: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the last map and its mean, from a backbone's (map, mask) pair for each stage."""
    maps, _ = (output[0] if isinstance(output, tuple) else output)[-1]
    return maps, maps.mean((2, 3))


def load(request: ViewRequest) -> HubDetector:
    view = HubDetector(request, "facebook/detr-resnet-50", {"config": _DETR_R50, **IMAGENET})
    view.class_names = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    view.conversion = {**view.conversion, "fp32_start": False}  # these weights do without it
    return view
