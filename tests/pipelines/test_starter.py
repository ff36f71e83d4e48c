"""The bundled `starter`. Its backbone comes from the Hugging Face hub, or from the hub's cache."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants
from PIL import Image

from multiview_core.weights.hub import local_file
from pipelines import InputError, evaluate, load_model
from pipelines.commands import demo
from pipelines.models.locating import STARTER
from tests.support import lines, run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Each test has a cache of its own, since training notes there where it found weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MULTIVIEW_CAPTION_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def hub():
    try:
        load_model("starter")
    except InputError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("needs the weights of dinov2-s from the Hugging Face hub")


def test_it_is_small_and_needs_no_detectron2():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) <= 20e6
    (view,) = json.loads((STARTER / "model.json").read_text())["views"]
    assert view["name"] == "dinov2-s" and "/" not in view["provenance"]["weights_path"]


def test_it_can_be_fine_tuned_and_reported_on(hub):
    demo.write_captions(Path("captions.csv"), demo.draw_scenes(Path("images"), 6))
    run("caption-report", "images/scene-000.png", "--model", "starter", "--out", "report.html")
    run("extract-features", "--backbones", "r18,dinov2-s", "--out", "other")
    refusal = run("caption-train", "--init", "starter", "--features", "other", status=2).stderr
    run(*refusal.split(": ")[-1].replace("NEW", "features").split())
    assert "Adding" in run("caption-train", "--init", "starter", "--set", "epochs=1").stderr
    assert "triangle" in json.loads(Path("run/model.json").read_text())["vocabulary"]


def test_it_never_stands_in_for_general(hub, monkeypatch, tmp_path):
    demo.draw_scenes(Path("images"), 2)
    weights = local_file("facebook/dinov2-small")
    run("caption-images", "--model", "starter", "--out", "begun.csv")
    assert "(model" in run("caption-images", "--out", "begun.csv", status=2).stderr
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("MULTIVIEW_CAPTION_WEIGHTS", str(weights.parent))
    said = run("caption-images", "--out", "new.csv", status=2).stderr
    assert "Using the model general" in said and "fetch-weights" in said
    assert not Path("new.csv").exists()


def test_offline_without_its_backbone_says_how_to_fetch_it(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="fetch-weights"):
        load_model("starter")


@pytest.mark.slow
def test_it_scores_on_dev_photos_as_its_card_says(hub, shared):
    data = shared / "data/flickr8k"
    Path("images").mkdir()
    for name in (data / "Flickr_8k.devImages.txt").read_text().split()[:40]:
        shutil.copy(data / "images" / name, "images")
    written = run("caption-images", "--model", "starter").stdout
    found = {line["image"]: line["caption"] for line in lines(written)}
    assert evaluate(found, data, metrics=["CIDEr"])["CIDEr"] > 60


@pytest.mark.slow
def test_a_large_photo_is_treated_as_its_training_photos_were(hub, shared):
    photos = [Image.open(path) for path in sorted((shared / "data/coco/images").iterdir())[:12]]
    model = load_model("starter")
    small, large = (
        [caption.text for caption in model.caption([photo.resize(size) for photo in photos])]
        for size in ((224, 224), (2400, 1600))
    )
    assert sum(map(str.__eq__, small, large)) >= 8
