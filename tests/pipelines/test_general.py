"""The default model. Its backbone comes from the Hugging Face hub, or from the hub's cache."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from pipelines import evaluate, load_model
from pipelines.commands import demo
from pipelines.models.locating import GENERAL, find_models
from tests.support import run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_small_and_names_no_local_path():
    assert sum(path.stat().st_size for path in GENERAL.iterdir()) <= 30e6
    (view,) = json.loads((GENERAL / "model.json").read_text())["views"]
    assert view["name"] == "siglip2" and "/" not in view["provenance"]["weights_path"]


def test_it_never_stands_in_for_a_broken_run_or_a_folder_of_its_name():
    Image.new("RGB", (8, 8)).save("a.png")
    Path("run").symlink_to("gone")
    assert "run is not a model" in run("caption-images", "a.png", status=2).stderr
    assert find_models("general") == [GENERAL]
    Path("general").mkdir()
    assert find_models("general") == [Path("general")]


def test_the_demo_writes_sentences_about_real_photos(general):
    pytest.importorskip("skimage")
    said = CliRunner().invoke(demo.main, catch_exceptions=False)
    captions = dict(line.split(": ") for line in said.stdout.splitlines())
    assert len(captions) == len(demo.PHOTOS) and "Using the model general" in said.stderr
    assert all(re.fullmatch(r"[A-Z].*\w\.", caption) for caption in captions.values())
    for photo, word in {"chelsea": "cat", "coffee": "cup", "camera": "man"}.items():
        assert word in captions[f"demo/photos/{photo}.png"]


@pytest.mark.slow
def test_it_describes_photos_that_it_never_saw(general, shared):
    data = shared / "data/coco"
    listed = json.loads((data / "captions_val.json").read_text())["images"][:25]
    names = [image["file_name"] for image in listed]
    written = load_model("general").caption([data / "images" / name for name in names])
    found = {name: caption.text for name, caption in zip(names, written, strict=True)}
    assert evaluate(found, data / "captions_val.json", metrics=["CIDEr"])["CIDEr"] > 75
