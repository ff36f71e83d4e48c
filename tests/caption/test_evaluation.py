import json

import pytest

from caption.metrics import METRICS
from pipelines.jobs.evaluation import evaluate
from tests.caption.coco_oracle import coco_scores, real_captions


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coco", "flickr8k"])
def test_one_human_against_the_others_scores_as_in_pycocoevalcap(shared, tmp_path, name):
    images = dict(list(real_captions(shared, name).items())[:1000])
    results = {key: captions[0] for key, captions in images.items()}
    references = {key: captions[1:] for key, captions in images.items()}
    rows = [{"image_id": key, "caption": text} for key in images for text in references[key]]
    (tmp_path / "references.json").write_text(json.dumps({"annotations": rows}))
    meteor = name == "coco"  # once is enough: it is by far the slowest
    expected = coco_scores(list(results.values()), list(references.values()), meteor=meteor)

    metrics = [metric for metric in METRICS if meteor or metric != "METEOR"]
    scores = evaluate(results, [tmp_path / "references.json"], metrics=metrics)
    print(name, scores, max(abs(scores[metric] - expected[metric]) for metric in metrics))
    assert scores == pytest.approx(expected, abs=0.05)


def test_results_match_by_id_name_or_stem_and_odd_ones_are_reported(tmp_path, caplog):
    names = {7: "000000000007.jpg", 8: "cat.jpg", 9: "bus.jpg", 10: "unused.jpg"}
    coco = {
        "images": [{"id": id, "file_name": name} for id, name in names.items()],
        "annotations": [{"image_id": id, "caption": f"Thing\r{id}."} for id in names],
    }
    (tmp_path / "references.json").write_text(json.dumps(coco))
    results = {7: "thing 7", "pets/cat": "thing 8", "bus.jpg": "...", "stray.jpg": "thing 10"}
    scores = evaluate(results, [tmp_path / "references.json"], metrics=["ROUGE-L"])
    assert scores == pytest.approx({"ROUGE-L": 200 / 3})
    assert "left out of the scores: 1 of 4 ('stray.jpg')" in caplog.text
    assert "no words, scored as such: 1 ('bus.jpg')" in caplog.text
