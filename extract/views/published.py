"""The view over a published Visual Genome detector, from its weights file to its regions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from extract.detectors import vocabulary
from extract.detectors.selection import NMS_THRESHOLD, or_whole_image, select_regions
from extract.detectors.two_stage import TwoStageDetector
from extract.images.resize import Method, Resize
from extract.store.record import Regions
from extract.views.base import Picture, View, ViewRequest, regions_of
from multiview_core.errors import InputError
from multiview_core.speed.hardware import upload
from multiview_core.weights.checkpoint import load_strictly, read_checkpoint
from multiview_core.weights.download import download
from multiview_core.weights.hub import find_weights
from multiview_core.weights.search import WeightsFile, cache_folder

LONG_OVER_SHORT = 5 / 3

_HEADS = "objectness_logits|anchor_deltas|cls_score"
_OPTIONAL_TENSORS = ("*.cell_anchors.0",)
_BLOCK = re.compile(r"(.*res\d)\.\d+\.conv\d\.weight")


@dataclass(frozen=True)
class Published:
    """What tells one published detector from another."""

    network: Callable[[], TwoStageDetector]
    url: str
    """The address of its file, or the name of its repository on the Hugging Face hub."""
    page: str
    """The page on which its publishers list it."""
    resize_method: Method
    rank: int
    has_names: bool
    """Whether its classes and attributes are known to be in the order of `vocabulary`."""
    short_side: int = 600


class PublishedView(View):
    # Batching changes a convolution's last bits, which is enough to reorder tied proposals.
    batch_size = 1
    takes_int8 = True
    defaults_to_fp32 = True
    conversion: Mapping[str, Any] = {"fp32_layers": _HEADS, "winograd": True}

    def __init__(self, published: Published, request: ViewRequest) -> None:
        self.weights, model = _load(published, request)
        model.eval().requires_grad_(False)
        self.model = model.to(request.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device, self.box_rule = request.device, request.box_rule

        size = request.image_size or published.short_side
        long_side = round(size * LONG_OVER_SHORT) if isinstance(size, int) else 0
        self.resize = Resize(size, long_side, published.resize_method, reduced_decoding=False)
        self.width, self.architecture, self.rank = model.width, model.architecture, published.rank
        self.region_rule = self.box_rule.describe(NMS_THRESHOLD)
        if published.has_names:
            self.class_names = vocabulary.names("objects")
            self.attribute_names = vocabulary.names("attributes")

    def own_regions(self, pictures: Sequence[Picture]) -> list[Regions]:
        return [self._find(picture) for picture in pictures]

    def pool(self, pictures: Sequence[Picture], boxes: Sequence[np.ndarray]) -> list[Regions]:
        return [self._pool(picture, given) for picture, given in zip(pictures, boxes, strict=True)]

    def _pool(self, picture: Picture, given: np.ndarray) -> Regions:
        boxes = self._tensor(given)
        features, classes, attributes = self._describe(picture, self._feature_map(picture), boxes)
        scores, labels = classes.max(dim=1)
        return _regions(attributes, labels, features=features, boxes=boxes, scores=scores)

    def _find(self, picture: Picture) -> Regions:
        feature_map = self._feature_map(picture)
        boxes = or_whole_image(self._propose(picture, feature_map), picture.height, picture.width)
        # Pooling the boxes as they will be stored gives exactly what `pool` gives for them.
        features, classes, attributes = self._describe(picture, feature_map, boxes)
        kept, scores, labels = select_regions(
            boxes, classes, self.box_rule.keep, caffe=self.model.caffe_boxes
        )
        features, boxes = features[kept], boxes[kept]
        return _regions(attributes[kept], labels, features=features, boxes=boxes, scores=scores)

    def _tensor(self, values: ArrayLike) -> torch.Tensor:
        return upload(torch.from_numpy(np.array(values, dtype=np.float32, order="C")), self.device)

    def _feature_map(self, picture: Picture) -> torch.Tensor:
        bgr = self._tensor(picture.pixels[None, :, :, ::-1])
        return self.model.feature_maps(bgr.permute(0, 3, 1, 2))  # already channels-last

    def _scale(self, picture: Picture) -> torch.Tensor:
        return self._tensor(self.resize.scales(picture.width, picture.height) * 2)

    def _propose(self, picture: Picture, feature_map: torch.Tensor) -> torch.Tensor:
        """Return the region proposals, in the original's pixels."""
        scale = self._scale(picture)
        proposals = self.model.propose(feature_map, picture.pixels.shape[:2], scale)
        boxes = proposals / scale
        # ROIPool rounds half a cell up, and boxes clipped to the border can lie exactly there.
        # They would lose a row of cells if scaling them back fell short by even one bit.
        boxes = boxes.where(boxes * scale >= proposals, boxes.nextafter(boxes + 1))
        return boxes.minimum(boxes.new_tensor([picture.width, picture.height] * 2))

    def _describe(
        self, picture: Picture, feature_map: torch.Tensor, boxes: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the boxes' features, and their class and attribute probabilities."""
        features = self.model.region_features(feature_map, boxes * self._scale(picture))
        classes, attributes = self.model.classify(features)
        return features, classes[:, self.model.foreground], attributes[:, self.model.foreground]


def _regions(attributes: torch.Tensor, labels: torch.Tensor, **fields: torch.Tensor) -> Regions:
    """Make regions that each have the likeliest of their `attributes` [R, A]."""
    scores, best = attributes.max(dim=1)
    return regions_of(labels=labels.int(), attributes=best.int(), attribute_scores=scores, **fields)


def _load(published: Published, request: ViewRequest) -> tuple[WeightsFile, TwoStageDetector]:
    name = request.name
    cached = cache_folder() / f"{name}.pth"
    advice = (
        f"Its publishers offer it at {published.url} and list it at {published.page}. Once you "
        f"have the file, put it at {cached} or pass --weights {name}=PATH."
    )

    def read(path: Path) -> TwoStageDetector:
        with torch.device("meta"):  # no memory or time goes to weights that will be replaced
            model = published.network()
        tensors = _relevant(read_checkpoint(path), model.state_dict())
        load_strictly(model, tensors, path=path, view=name, ignore=_OPTIONAL_TENSORS, advice="")
        return model

    def fetch() -> Path:
        what = f"the {name} weights"
        return download(published.url, cached, what=what, advice=advice, check=read)

    if "://" in published.url:
        weights = request.weights.find(fetch, lambda: [cached])
    else:
        weights = find_weights(request.weights, published.url, ["pytorch_model.bin"])
    try:
        return weights, read(weights.path)
    except InputError as error:
        again = " Or delete it to download it again." if weights.path == cached.absolute() else ""
        source = f"The publishers' file is from {published.url}."
        raise InputError(f"{error} {source} Pass it as --weights {name}=PATH.{again}") from error


def _relevant(tensors: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what the view never uses, but not extra blocks, which mean another network."""

    def stage(name: str) -> str | None:
        return found[1] if (found := _BLOCK.fullmatch(name)) else None

    stages = set(map(stage, wanted)) - {None}
    return {name: tensors[name] for name in tensors if name in wanted or stage(name) in stages}
