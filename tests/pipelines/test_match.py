"""The score `match`, with the real weights of `siglip2`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

from extract.views import siglip
from extract.views.feature_map import GridView
from multiview_core.weights.hub import local_file
from tests.support import lines, run

pytestmark = pytest.mark.slow

CAPTIONS = {"chelsea.png": "A tabby cat.", "coffee.png": "A rocket.", "rocket.jpg": "A rocket."}


@pytest.fixture(autouse=True)
def photos(general, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    for name in CAPTIONS:
        shutil.copy(Path(pytest.importorskip("skimage").__file__).parent / "data" / name, "images")
    Path("out.json").write_text(json.dumps(CAPTIONS))


@torch.inference_mode()
def stock_match(captions):
    model = transformers.AutoModel.from_pretrained(siglip.REPOSITORY)
    processor = transformers.AutoProcessor.from_pretrained(siglip.REPOSITORY)
    images = [Image.open(f"images/{name}").convert("RGB") for name in captions]
    texts = [text.lower() for text in captions.values()]
    found = model(
        **processor(images, texts, padding="max_length", max_length=64, return_tensors="pt")
    )
    return (100 * found.image_embeds * found.text_embeds).sum(dim=1).tolist()


def test_it_equals_transformers_cosine_and_a_photo_that_is_lost_is_left_out():
    Path("images/broken.jpg").touch()
    Path("out.json").write_text(json.dumps(CAPTIONS | {"broken.jpg": "Nothing."}))
    flags = "--metrics", "match", "--images", "images", "--per-image", "each.jsonl"
    assert "no readable photo" in run("caption-eval", "out.json", *flags, status=3).stderr
    scores = [line["match"] for line in lines(Path("each.jsonl"))]
    assert scores == pytest.approx(stock_match(CAPTIONS), abs=0.3)
    assert scores[1] < min(scores[0], scores[2]) - 3


def test_captioning_reuses_the_models_view_and_the_report_agrees(monkeypatch):
    honest, seen = GridView.own_regions, []
    monkeypatch.setattr(GridView, "own_regions", lambda *a: seen.extend(a[1]) or honest(*a))
    run("caption-images", "--match", "--out", "out.csv")
    assert len(seen) == len(CAPTIONS)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    run("caption-report", "--results", "out.csv", "--out", "review.html", "--limit", 1)
    worst, page = min(rows, key=lambda row: float(row["match"])), Path("review.html").read_text()
    assert [name for name in CAPTIONS if name in page] == [worst["image"]]
    assert f'data-value="{worst["match"][:3]}' in page


def test_another_model_gets_the_view_added_but_its_store_is_refused(trained):
    flags = "--model", trained / "run", "--match"
    weights = "--weights", f"siglip2={local_file(siglip.REPOSITORY)}"
    assert all("match" in row for row in lines(run("caption-images", *flags, *weights).stdout))
    stored = run("caption-images", *flags, "--features", trained / "features", status=2)
    assert "a store with the view siglip2" in stored.stderr
