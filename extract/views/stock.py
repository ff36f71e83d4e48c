"""detectron2's own detectors as views: Faster R-CNN in any layout, and RetinaNet.

Shapes: P candidate boxes, R regions, C classes without the background, W feature width.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import DeformConv, ModulatedDeformConv
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, ImageList
from torch import Tensor

from extract.detectors.blueprint import Blueprint
from extract.detectors.selection import or_whole_image, select_regions
from extract.images.resize import ImageSize, Resize
from extract.store.record import Regions
from extract.views.base import Picture, View, ViewRequest, regions_of
from multiview_core.errors import InputError
from multiview_core.speed.hardware import upload
from multiview_core.weights.search import WeightsFile

Maps = dict[str, Tensor]

_BOXES_AT_ONCE = 128
"""A C4 head takes over a megabyte for each box."""
_HEADS = ("objectness_logits", "anchor_deltas", "box_predictor.cls_score", "head.bbox_pred")


def detector_view(
    request: ViewRequest, blueprint: Blueprint, weights: WeightsFile, rank: int = 40
) -> View:
    dense = blueprint.config.MODEL.META_ARCHITECTURE == "RetinaNet"
    return (_RetinaNetView if dense else _RCNNView)(request, blueprint, weights, rank)


class _StockView(View):
    batch_size = 1
    takes_int8 = True

    def __init__(
        self, request: ViewRequest, blueprint: Blueprint, weights: WeightsFile, rank: int
    ) -> None:
        config = blueprint.config
        resnets = config.MODEL.RESNETS
        modulated = resnets.DEFORM_MODULATED and any(resnets.DEFORM_ON_PER_STAGE)
        if modulated and request.device.type != "cuda":
            raise InputError(f"{request.name} has modulated deformable layers, which need CUDA.")
        self.resize = _resize(config.INPUT, request.image_size, request.name)
        self.model = blueprint.load(weights.path, request.name).to(request.device)
        self.weights, self.rank, self.rule = weights, rank, request.box_rule
        self.architecture = blueprint.describe()
        self.region_rule = request.box_rule.describe()
        self.class_names, self.attribute_names = blueprint.classes, blueprint.attributes
        self.channels = [2, 1, 0] if config.INPUT.FORMAT == "BGR" else [0, 1, 2]
        kinds = DeformConv | ModulatedDeformConv  # these have no bf16 kernels
        deformable = [name for name, part in self.model.named_modules() if isinstance(part, kinds)]
        self.conversion = {"fp32_layers": "|".join([*_HEADS, *deformable])}

    def own_regions(self, pictures: Sequence[Picture]) -> list[Regions]:
        return [self._find(picture, *self._encode(picture)) for picture in pictures]

    def pool(self, pictures: Sequence[Picture], boxes: Sequence[np.ndarray]) -> list[Regions]:
        pooled = []
        for picture, given in zip(pictures, boxes, strict=True):
            _, maps = self._encode(picture)
            tensor = torch.tensor(given, dtype=torch.float32, device=self.model.device)
            pooled.append(self._pool(tensor, self._features(picture, maps, tensor)))
        return pooled

    def _encode(self, picture: Picture) -> tuple[ImageList, Maps]:
        pixels = upload(torch.tensor(picture.pixels), self.model.device)
        pixels = pixels.permute(2, 0, 1)[self.channels]
        images = self.model.preprocess_image([{"image": pixels}])
        maps = self.model.backbone(images.tensor.contiguous(memory_format=torch.channels_last))
        return images, {name: level.float().contiguous() for name, level in maps.items()}

    def _features(self, picture: Picture, maps: Maps, boxes: Tensor) -> Tensor:
        """Return the features [P, W] of boxes in the original's pixels.

        `find` comes this way too, so no rounding can put a stored box on another pyramid level.
        """
        chunks = (boxes * boxes.new_tensor(picture.box_scale)).split(_BOXES_AT_ONCE)
        return torch.cat([self._region_features(maps, Boxes(chunk)) for chunk in chunks]).float()

    @abstractmethod
    def _region_features(self, maps: Maps, boxes: Boxes) -> Tensor: ...

    @abstractmethod
    def _find(self, picture: Picture, images: ImageList, maps: Maps) -> Regions: ...

    @abstractmethod
    def _pool(self, boxes: Tensor, features: Tensor) -> Regions: ...


class _RCNNView(_StockView):
    """A region is a proposal, and its feature is what the classifier reads."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.width = self.model.width

    def _region_features(self, maps: Maps, boxes: Boxes) -> Tensor:
        return self.model.region_features(maps, [boxes])

    def _find(self, picture: Picture, images: ImageList, maps: Maps) -> Regions:
        (proposals,), _ = self.model.proposal_generator(images, maps)
        boxes = _in_original(proposals.proposal_boxes.tensor, picture)
        boxes = or_whole_image(boxes, picture.height, picture.width)
        features = self._features(picture, maps, boxes)
        kept, scores, labels = select_regions(boxes, self._probabilities(features), self.rule.keep)
        return self._labelled(boxes[kept], features[kept], scores, labels)

    def _pool(self, boxes: Tensor, features: Tensor) -> Regions:
        return self._labelled(boxes, features, *self._probabilities(features).max(dim=1))

    def _probabilities(self, features: Tensor) -> Tensor:
        """Return the probability [P, C] of each class but the background."""
        return self.model.roi_heads.box_predictor.cls_score(features).float().softmax(dim=1)[:, :-1]

    def _labelled(self, boxes: Tensor, features: Tensor, scores: Tensor, labels: Tensor) -> Regions:
        fields = {"features": features, "boxes": boxes, "scores": scores, "labels": labels.int()}
        if self.model.attribute_head is not None:
            best = self.model.attribute_head(features, labels).float().softmax(dim=1).max(dim=1)
            fields |= {"attributes": best.indices.int(), "attribute_scores": best.values}
        return regions_of(**fields)


class _RetinaNetView(_StockView):
    """A region is a regressed anchor, and its feature is the mean of its box on the pyramid."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        shapes = self.model.backbone.output_shape()
        levels = [shapes[name] for name in self.model.head_in_features]
        self.pooler = ROIPooler(7, [1 / level.stride for level in levels], 0, "ROIAlignV2")
        self.width = levels[0].channels

    def _levels(self, maps: Maps) -> list[Tensor]:
        return [maps[name] for name in self.model.head_in_features]

    def _region_features(self, maps: Maps, boxes: Boxes) -> Tensor:
        return self.pooler(self._levels(maps), [boxes]).mean(dim=(2, 3))

    def _find(self, picture: Picture, images: ImageList, maps: Maps) -> Regions:
        model, levels = self.model, self._levels(maps)
        logits, deltas = (
            torch.cat([level[0].permute(1, 2, 0).reshape(-1, size) for level in output]).float()
            for output, size in zip(model.head(levels), (model.num_classes, 4), strict=True)
        )
        anchors = Boxes.cat(model.anchor_generator(levels)).tensor
        boxes = _in_original(model.box2box_transform.apply_deltas(deltas, anchors), picture)
        usable = Boxes(boxes).nonempty()
        boxes, logits = boxes[usable], logits[usable]
        if not len(boxes):
            boxes = or_whole_image(boxes, picture.height, picture.width)
            logits = logits.new_full((1, model.num_classes), -torch.inf)
        best = logits.amax(dim=1).argsort(descending=True, stable=True)
        best = best[: model.test_topk_candidates]
        kept, scores, labels = select_regions(boxes[best], logits[best].sigmoid(), self.rule.keep)
        boxes = boxes[best[kept]]
        features = self._features(picture, maps, boxes)
        return regions_of(features=features, boxes=boxes, scores=scores, labels=labels.int())

    def _pool(self, boxes: Tensor, features: Tensor) -> Regions:
        return regions_of(features=features, boxes=boxes)


def _in_original(boxes: Tensor, picture: Picture) -> Tensor:
    limits = boxes.new_tensor([picture.width, picture.height] * 2)
    return (boxes / boxes.new_tensor(picture.box_scale)).clamp(min=0).minimum(limits)


def _resize(sizes: CfgNode, size: ImageSize | None, view: str) -> Resize:
    """Resize to the config's test size. Another short side scales the long side's limit too."""
    short, long = sizes.MIN_SIZE_TEST, sizes.MAX_SIZE_TEST
    if size is None and short <= 0:
        raise InputError(f"The config of {view} sets no size. Pass --image-size {view}=PIXELS.")
    size = size or short
    if not isinstance(size, int):
        return Resize(size, method="bilinear", reduced_decoding=False)
    long = round(long * size / short) if short > 0 else max(long, size)
    return Resize(size, long, "bilinear", reduced_decoding=False)
