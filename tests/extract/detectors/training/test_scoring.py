import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

pytest.importorskip("detectron2")

from extract.detectors.training.annotations import parse_coco
from extract.detectors.training.scoring import average_precision
from tests.extract.detectors.training.drawings import draw_set


def test_scores_are_those_of_pycocotools_on_the_original_file(tmp_path):
    content = draw_set(tmp_path, 12)
    random = np.random.default_rng(1)
    results = []
    for index, entry in enumerate(content["annotations"]):
        entry.update(iscrowd=int(index % 7 == 0), area=entry["bbox"][2] * entry["bbox"][3])
        for _ in range(2):
            box = (entry["bbox"] + random.normal(0, 3, 4)).tolist()
            category = entry["category_id"] if random.random() < 0.8 else 3
            fields = {"bbox": box, "category_id": category, "score": random.random()}
            results.append({"image_id": entry["image_id"], **fields})
    (tmp_path / "truth.json").write_text(json.dumps({**content, "info": {}}))
    truth = COCO(str(tmp_path / "truth.json"))
    stock = COCOeval(truth, truth.loadRes(results), "bbox")  # which adds each result's area
    stock.evaluate()
    stock.accumulate()
    stock.summarize()

    photos = parse_coco(content).photos
    detections = [{**result, "category_id": int(result["category_id"] == 7)} for result in results]
    assert 0.2 < stock.stats[1] < 0.95
    assert list(average_precision(photos, detections).values()) == pytest.approx(
        100 * stock.stats[:3]
    )
    assert average_precision(photos, []) == {"AP": 0, "AP50": 0, "AP75": 0}
