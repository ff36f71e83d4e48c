"""The bundled model. Its backbone comes from the Hugging Face hub, or from the hub's cache."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import constants
from PIL import Image

from pipelines import InputError, demo, evaluate, load_model
from pipelines.model_names import STARTER, find_models
from tests.support import lines, run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


def test_it_stands_in_for_a_missing_run_but_never_for_a_broken_one():
    assert find_models(None) == find_models("starter") == [STARTER]
    Image.new("RGB", (8, 8)).save("a.png")
    Path("run").symlink_to("gone")
    assert "run is not a model" in run("caption-images", "a.png", status=2).stderr
    Path("starter").mkdir()
    assert find_models("starter") == [Path("starter")]


def test_it_can_be_fine_tuned_and_reported_on(hub):
    demo.write_captions(Path("captions.csv"), demo.draw_scenes(Path("images"), 6))
    run("caption-report", "images/scene-000.png", "--out", "report.html")
    run("extract-features", "--backbones", "r18,dinov2-s", "--out", "other")
    refusal = run("caption-train", "--init", "starter", "--features", "other", status=2).stderr
    run(*refusal.split(": ")[-1].replace("NEW", "features").split())
    assert "Adding" in run("caption-train", "--init", "starter", "--set", "epochs=1").stderr
    assert "triangle" in json.loads(Path("run/model.json").read_text())["vocabulary"]


def test_offline_without_its_backbone_says_how_to_fetch_it(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="fetch-weights"):
        load_model("starter")


def test_the_demo_captions_real_photos(hub):
    pytest.importorskip("skimage")
    said = CliRunner().invoke(demo.main, catch_exceptions=False)
    captions = dict(line.split(": ") for line in said.stdout.splitlines())
    assert len(set(captions.values())) == len(demo.PHOTOS) and "starter" in said.stderr
    assert {"man", "camera"} <= set(captions["demo/photos/camera.png"].split())


def test_it_scores_on_dev_photos_as_its_card_says(hub, shared):
    data = shared / "data/flickr8k"
    Path("images").mkdir()
    for name in (data / "Flickr_8k.devImages.txt").read_text().split()[:40]:
        shutil.copy(data / "images" / name, "images")
    found = {line["image"]: line["caption"] for line in lines(run("caption-images").stdout)}
    assert evaluate(found, data, metrics=["CIDEr"])["CIDEr"] > 60


def test_a_large_photo_is_treated_as_its_training_photos_were(hub, shared):
    photos = [Image.open(path) for path in sorted((shared / "data/coco/images").iterdir())[:12]]
    model = load_model("starter")
    small, large = (
        [caption.text for caption in model.caption([photo.resize(size) for photo in photos])]
        for size in ((224, 224), (2400, 1600))
    )
    assert sum(map(str.__eq__, small, large)) >= 8
