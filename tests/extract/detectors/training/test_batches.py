import itertools
from collections import Counter

import pytest

pytest.importorskip("detectron2")

from extract.detectors.training.annotations import Photo, parse_coco
from extract.detectors.training.batches import draw_batches, load_sample
from extract.detectors.training.data import usable_photos
from tests.extract.detectors.training.drawings import COLOURS, draw_set


@pytest.mark.parametrize("flip", [False, True])
def test_boxes_follow_their_objects_through_resizing_and_flipping(tmp_path, flip):
    annotations = parse_coco(draw_set(tmp_path))
    for photo in usable_photos(annotations.photos, tmp_path / "images")[0]:
        sample = load_sample(photo, 200, 1000, flip)
        targets = sample["instances"]
        for box, slots in zip(targets.gt_boxes, targets.gt_attributes, strict=True):
            x1, y1, x2, y2 = box.round().int().tolist()
            colour = COLOURS[annotations.attributes[slots[0]]]
            for x in (x1 + 4, x2 - 5):
                assert tuple(sample["image"][:, (y1 + y2) // 2, x].tolist()) == colour


def test_batches_have_one_orientation_and_show_all_photos_equally():
    photos = [Photo.of(str(index), 10, 5 + 10 * (index % 3 == 0), []) for index in range(11)]
    batches = list(itertools.islice(draw_batches(photos, 4, seed=0), 110))
    assert all(len({photos[index].height for index, _ in batch}) == 1 for batch in batches)
    counts = Counter(index for batch in batches for index, _ in batch)
    assert len(counts) == 11 and all(38 <= count <= 42 for count in counts.values())
