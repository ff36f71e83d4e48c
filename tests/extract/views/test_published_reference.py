"""The full-size detectors against what their publishers' code computes."""

import runpy

import numpy as np
import pytest
import torch
from PIL import Image

from extract.views.base import BoxRule, Picture, ViewRequest
from extract.views.registry import load_view
from multiview_core.weights.search import WeightsSearch

pytest.importorskip("detectron2")


def distances(expected, found):
    return np.abs(expected[:, None] - found).max(axis=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r101", "r152", "x101"])
def test_meets_the_reference(name, shared, tmp_path, monkeypatch):
    folder, path = shared / "detectors", tmp_path / "weights.pth"
    torch.save({"model": runpy.run_path(folder / "make_checkpoint.py")["checkpoint"](name)}, path)
    every_proposal = BoxRule(1000, 1000)
    weights = WeightsSearch(name, path)
    view = load_view(ViewRequest(name, weights, torch.device("cpu"), box_rule=every_proposal))
    path.unlink()
    view.prepare(torch.device("cpu"), torch.float32)
    expected = np.load(folder / f"{name}.npz")
    photo = Image.open(folder / "photo.png").convert("RGB")
    picture = Picture(view.resize.apply(photo, view.resize.target(*photo.size)), 600, 800)

    with torch.inference_mode():
        feature_map = view._feature_map(picture)
        monkeypatch.setattr(view, "_feature_map", lambda picture: feature_map)  # one backbone pass
        [found] = view.find([picture])
        [pooled] = view.pool([picture], [expected["given_boxes"]])
        classes, attributes = view.model.classify(torch.from_numpy(pooled.features))

    errors = np.linalg.norm(pooled.features - expected["features"], axis=1)
    assert (errors <= 1e-3 * np.linalg.norm(expected["features"], axis=1)).all()
    assert np.abs(classes.numpy() - expected["class_probs"]).max() <= 1e-3
    assert len(found) == len(expected["proposals"])
    assert (distances(expected["proposals"], found.boxes).min(axis=1) <= 0.5).mean() >= 0.98
    if name == "x101":
        assert np.array_equal(pooled.labels, expected["class_probs"][:, :-1].argmax(axis=1))
        return
    assert np.abs(attributes.numpy() - expected["attribute_probs"]).max() <= 1e-3
    assert np.array_equal(pooled.labels, expected["class_probs"][:, 1:].argmax(axis=1))
    assert np.array_equal(pooled.attributes, expected["attribute_probs"][:, 1:].argmax(axis=1))
    ranks, matches = np.nonzero(distances(expected["top_boxes"], found.boxes[:36]) <= 0.5)
    assert len(set(ranks)) >= 34
    assert np.abs(found.scores[matches] - expected["top_scores"][ranks]).max() <= 1e-3
