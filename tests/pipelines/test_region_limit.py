"""A model reads a bounded number of regions, whichever rule chooses them."""

import json
from pathlib import Path

import pytest

from tests.support import grid_data, run, sets


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid_data(tmp_path, 8)
    run("caption-train", *sets(epochs=1))


@pytest.mark.parametrize("rule", ["grid", "cells"])
def test_a_model_with_a_huge_grid_is_refused(rule):
    spec = json.loads(Path("run/model.json").read_text())
    for view in (*spec["views"], spec["box_source"] or spec["views"][0]):
        view["recipe"]["preprocessing"]["image_size"] = [4096, 4096]
        view["recipe"]["regions"] = {"rule": rule, "cells": [512, 512]}
    Path("run/model.json").write_text(json.dumps(spec))
    refusal = run("caption-images", "images", status=2).stderr
    assert "262,144 regions of each image, above a model's limit of 4,096" in refusal


def test_too_many_given_boxes_are_refused():
    Path("boxes.json").write_text(json.dumps({"000.png": [[0, 0, 9, 9]] * 4097}))
    refusal = run("caption-images", "images/000.png", "--boxes", "boxes.json", status=2).stderr
    assert "4,097 regions of 000.png" in refusal
