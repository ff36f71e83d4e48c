"""Choosing an image's regions among a detector's proposals, as bottom-up attention does.

Shapes: P proposals, C classes without the background, R regions kept.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou

NMS_THRESHOLD = 0.3


class Selection(NamedTuple):
    indices: torch.Tensor
    """[R] rows of the proposals, best first."""
    scores: torch.Tensor
    """[R] the probability of the best class in which the region survives, or 0 if in none."""
    labels: torch.Tensor
    """[R] the best class in which the region survives, or else its likeliest class."""


def or_whole_image(proposals: torch.Tensor, height: float, width: float) -> torch.Tensor:
    """Return the proposals, or one box round the whole image if there are none."""
    return proposals if len(proposals) else proposals.new_tensor([[0, 0, width, height]])


def select_regions(
    boxes: torch.Tensor,
    probabilities: torch.Tensor,
    keep: Callable[[torch.Tensor], torch.Tensor],
    *,
    caffe: bool = False,
) -> Selection:
    """Run NMS in each class, score each box by its best surviving class, and `keep` some.

    `boxes` is [P, 4] with P ≥ 1, and `probabilities` is [P, C]. With `caffe`, a box is
    x2 − x1 + 1 wide. `keep` turns scores into the indices to keep. No box is returned twice.
    """
    boxes, probabilities = boxes.float(), probabilities.float()
    survives = _survivors(inclusive_to_exclusive(boxes) if caffe else boxes, probabilities)
    scores, labels = probabilities.where(survives, 0).max(dim=1)
    labels = labels.where(scores > 0, probabilities.argmax(dim=1))

    order = scores.argsort(descending=True, stable=True)
    ranked = boxes[order]
    repeats = (ranked[:, None] == ranked).all(dim=2).tril(-1).any(dim=1)
    distinct = order[~repeats]
    kept = distinct[keep(scores[distinct])]
    return Selection(kept, scores[kept], labels[kept])


def inclusive_to_exclusive(boxes: torch.Tensor) -> torch.Tensor:
    """Widen boxes by a pixel, so that their areas and overlaps are those that Caffe computes."""
    return boxes + boxes.new_tensor([0, 0, 1, 1])


def _survivors(boxes: torch.Tensor, probabilities: torch.Tensor) -> torch.Tensor:
    """Tell whether each box survives greedy NMS in each class, as [P, C].

    The classes share their boxes, so overlaps are found once, as a row of bits for each box. All
    classes then walk down their own rankings in step, each with a row of suppressed boxes.
    """
    count, class_count = probabilities.shape
    overlaps = (box_iou(boxes, boxes) > NMS_THRESHOLD).cpu().numpy()
    overlaps = np.packbits(overlaps, axis=1, bitorder="little")
    rankings = probabilities.T.contiguous().argsort(dim=1, descending=True, stable=True)
    classes = np.arange(class_count)
    suppressed = np.zeros((class_count, overlaps.shape[1]), dtype=np.uint8)
    survives = np.zeros((count, class_count), dtype=bool)
    for box in rankings.T.contiguous().cpu().numpy():
        free = np.flatnonzero((suppressed[classes, box >> 3] >> (box & 7)) & 1 == 0)
        survives[box[free], free] = True
        suppressed[free] |= overlaps[box[free]]
    return torch.from_numpy(survives).to(probabilities.device)
