"""`fixtures/detector-format-1` is a folder that `detector-train` wrote in format 1, from the thin
ResNet and the shapes of `drawings.py`. Every later release must read it: never write it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

pytest.importorskip("detectron2")

from torchvision.ops import box_iou

from extract.store.store import FeatureStore
from extract.views.base import Picture, ViewRequest
from extract.views.registry import load_view
from multiview_core.errors import InputError
from multiview_core.weights.search import WeightsSearch
from pipelines.commands import detector_train, extract_features
from tests.extract.detectors.training.drawings import SHAPES, draw_set, train_arguments

FIXTURE = Path(__file__).parents[2] / "fixtures/detector-format-1"


def load(folder, weights=None, recorded=None, **fields):
    name = f"run:{folder}"
    search = WeightsSearch(name, weights, recorded)
    return load_view(ViewRequest(name, search, torch.device("cpu"), **fields))


@torch.inference_mode()
def find(view, path):
    image = Image.open(path)
    pixels = view.resize.apply(image, view.resize.target(*image.size))
    return view.find([Picture(pixels, image.height, image.width)])[0]


def test_format_1_names_the_shapes_and_colours_that_it_learned(tmp_path):
    view, right = load(FIXTURE), 0
    for entry in draw_set(tmp_path)["annotations"]:
        regions = find(view, tmp_path / f"images/{entry['image_id']}.png")
        x, y, width, height = entry["bbox"]
        truth = torch.tensor([[x, y, x + width, y + height]])
        hits = np.flatnonzero(box_iou(truth, torch.tensor(regions.boxes))[0].numpy() > 0.5)
        for best in hits[:1]:
            shape = view.class_names[regions.labels[best]]
            colour = view.attribute_names[regions.attributes[best]]
            right += (shape, [colour]) == (SHAPES[entry["category_id"]], entry["attributes"])
    assert right >= 12  # of 16; guessing both names gets one in six
    assert (view.width, view.rank) == (32, 40)


def test_extract_features_stores_a_runs_regions(tmp_path):
    draw_set(tmp_path, 2)
    flags = ["--backbones", f"run:{FIXTURE}", "--out", str(tmp_path / "store"), "--device", "cpu"]
    result = CliRunner().invoke(extract_features.main, [str(tmp_path / "images"), *flags])
    assert result.exit_code == 0, result.output
    stored = FeatureStore(tmp_path / "store").read("1.png").regions
    expected = find(load(FIXTURE), tmp_path / "images/1.png").rounded()
    for field in ("labels", "attributes"):
        np.testing.assert_array_equal(getattr(stored, field), getattr(expected, field))
    for field in ("features", "boxes"):
        ours, theirs = getattr(stored, field), getattr(expected, field)
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-5)  # a step of fp16


def test_a_new_run_is_a_view_that_its_recipe_rebuilds_after_a_move(tmp_path):
    draw_set(tmp_path, 2)
    arguments = train_arguments(tmp_path, tmp_path / "run", SOLVER__MAX_ITER=1)
    assert CliRunner().invoke(detector_train.main, arguments).exit_code == 0
    view = load(tmp_path / "run")
    recipe = {"recorded": view.weights, "architecture": json.loads(json.dumps(view.architecture))}
    moved = (tmp_path / "run/model.safetensors").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(InputError, match="--weights"):
        load(tmp_path / "run", **recipe)

    again = load(tmp_path / "run", moved, **recipe)
    assert again.attribute_names == ["blue", "red"]
    photo = tmp_path / "images/0.png"
    np.testing.assert_array_equal(find(again, photo).features, find(view, photo).features)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no detector.json"),
        ({"training.json": "{}"}, "has not finished"),
        ({"detector.json": '{"format": 2}'}, "format version 2.*Upgrade"),
        ({"detector.json": "[]"}, "has no format"),
        ({"detector.json": '{"format": 1}'}, "'config' is missing"),
    ],
)
def test_other_folders_are_explained(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path)
