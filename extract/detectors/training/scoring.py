"""A detector's average precision, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from extract.detectors.training.annotations import Photo
from extract.detectors.training.batches import load_sample
from multiview_core.jobs.progress import tracked


def score_detector(
    model: torch.nn.Module, photos: Sequence[Photo], config: CfgNode
) -> dict[str, float]:
    """Score the model. Every process takes a share of the photos, and the first gets the scores."""
    share = range(comm.get_rank(), len(photos), comm.get_world_size())
    sides = config.INPUT.MIN_SIZE_TEST, config.INPUT.MAX_SIZE_TEST
    detections = []
    model.eval()
    with torch.no_grad():
        for index in tracked("Scoring", share, len(share)):
            found = model([load_sample(photos[index], *sides)])[0]["instances"].to("cpu")
            boxes, labels = found.pred_boxes.tensor.numpy(), found.pred_classes.numpy()
            detections += coco_entries(index, boxes, labels, score=found.scores.numpy())
    model.train()
    shares = comm.gather(detections)
    if not comm.is_main_process():
        return {}
    detections = [entry for share in shares for entry in share]
    return average_precision(photos, detections, config.TEST.DETECTIONS_PER_IMAGE)


def coco_entries(
    index: int, boxes: np.ndarray, labels: np.ndarray, **fields: np.ndarray
) -> list[dict[str, Any]]:
    """Return the boxes of the photo at `index`, as pycocotools takes them."""
    return [
        {
            "image_id": index,
            "category_id": int(labels[row]),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            **{name: values[row].item() for name, values in fields.items()},
        }
        for row, (x1, y1, x2, y2) in enumerate(boxes.tolist())
    ]


def average_precision(
    photos: Sequence[Photo], detections: list[dict[str, Any]], limit: int = 100
) -> dict[str, float]:
    """Return AP, AP50 and AP75 from 0 to 100, averaged over the classes that the photos show."""
    truth = [
        entry
        for index, photo in enumerate(photos)
        for entry in coco_entries(index, photo.boxes, photo.labels, iscrowd=photo.crowds)
    ]
    classes = sorted({entry["category_id"] for entry in truth})

    def indexed(entries: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": index} for index in range(len(photos))],
            "categories": [{"id": label} for label in classes],
            "annotations": [{**entry, "id": number} for number, entry in enumerate(entries, 1)],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(indexed(truth), indexed(detections), "bbox")
        # All sizes together: with 1,600 classes, each further range of sizes costs minutes.
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [limit]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]  # by IoU from 0.5 to 0.95; -1 for an absent class
    parts = {"AP": precision, "AP50": precision[0], "AP75": precision[5]}
    return {name: 100 * float(part[part >= 0].mean()) for name, part in parts.items()}
