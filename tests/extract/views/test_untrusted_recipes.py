"""A model folder carries its views' recipes, and may come from a stranger."""

import copy
import importlib.util
import os
import pickle
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import torch

from extract.store.manifest import ViewInfo
from extract.views.base import ViewRequest
from extract.views.recipes import describe_view, rebuild_view
from extract.views.registry import load_view
from multiview_core.errors import InputError
from multiview_core.speed.hardware import Hardware
from multiview_core.weights.search import WeightsFile, WeightsSearch
from tests.extract.views.towers import save_towers
from tests.support import random_resnet

CPU = torch.device("cpu")
DETECTOR = Path(__file__).parents[2] / "fixtures/detector-format-1"


def described(name, weights=None):
    view = load_view(ViewRequest(name, WeightsSearch(name, weights), CPU, image_size=64))
    return describe_view(name, view, view.region_rule, Hardware())


def edited(info, keys, value):
    recipe = copy.deepcopy(info.recipe.to_json())
    reduce(getitem, keys[:-1], recipe)[keys[-1]] = value
    return ViewInfo.from_json(info.to_json() | {"recipe": recipe}, Path("model.json"))


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    save_towers(folder := tmp_path_factory.mktemp("tower"), "CLIP")
    return described(f"hf:{folder}")


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return described("r18", random_resnet(tmp_path_factory.mktemp("r18") / "weights", 0))


@pytest.fixture(scope="module")
def detector():
    if importlib.util.find_spec("detectron2") is None:
        pytest.skip("needs detectron2")
    return described(f"run:{DETECTOR}")


def test_code_beside_a_model_is_never_imported(tower, tmp_path):
    folder = Path(tower.name.removeprefix("hf:"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoModel": "own.Own", "AutoConfig": "own.Own"}
    info = edited(tower, ["architecture", "config", "auto_map"], classes)
    assert rebuild_view(info, None, CPU).width == 16
    with pytest.raises(InputError, match="never run"):
        rebuild_view(edited(info, ["architecture", "config", "architectures"], ["Own"]), None, CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["architectures"], ["pipeline"], "not part of transformers"),
        (["backbone"], "local-dir:elsewhere", "loads nothing but its weights"),
        (["model_args"], {"checkpoint_path": "other.pth"}, "loads nothing but its weights"),
        (["stages"], [{"auto_map": {"AutoModel": "own.Own"}}], "loads nothing but its weights"),
        (["num_labels"], 10**12, "above the limit"),
        (["vision_config", "num_hidden_layers"], 10**5, "far larger network"),
        (["vision_config", "intermediate_size"], 10**10, "far larger network"),
        (["vision_config", "hidden_size"], "wide", "cannot build"),
    ],
)
def test_transformers_settings_that_are_refused(tower, monkeypatch, keys, value, message):
    monkeypatch.setattr("extract.views.budget.MAX_TENSORS", 500)
    with pytest.raises(InputError, match=message):
        rebuild_view(edited(tower, ["architecture", "config", *keys], value), None, CPU)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["architecture", "timm"], "local-dir:elsewhere", "timm has no pretrained model"),
        (["architecture"], ["resnet18"], "recipe of r18 is damaged"),
        (["preprocessing", "image_size"], [10**6, 10**6], "limit is 4096"),
        (["preprocessing", "image_size"], ["a", "b"], "limit is 4096"),
        (["regions", "cells"], [-1, -1], "limit is 4096"),
    ],
)
def test_other_settings_that_are_refused(resnet, keys, value, message):
    with pytest.raises(InputError, match=message):
        rebuild_view(edited(resnet, keys, value), None, CPU)


def test_a_recorded_checkpoint_with_code_is_not_run_though_its_hash_is_right(resnet, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "weights").write_bytes(pickle.dumps({"model": MakesFolder()}))
    file = WeightsFile.at(tmp_path / "weights")
    place = {"weights_path": str(file.path), "weights_bytes": file.size}
    info = replace(edited(resnet, ["weights"], file.sha256), provenance=place)
    with pytest.raises(InputError, match="would run code"):
        rebuild_view(info, None, CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("MODEL.ANCHOR_GENERATOR.SIZES", "open('ran', 'w')", "takes a value such as"),
        ("MODEL.BACKBONE.NAME", "os.mkdir", "cannot build"),
        ("MODEL.ROI_HEADS.NUM_CLASSES", 10**8, "far larger network|cannot build"),
    ],
)
def test_detectron2_settings_that_are_refused(detector, tmp_path, monkeypatch, key, value, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        rebuild_view(edited(detector, ["architecture", "config", key], value), None, CPU)
    assert not list(tmp_path.iterdir())
