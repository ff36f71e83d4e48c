import base64
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocoevalcap.cider.cider import Cider

from caption.data import CaptionedImage, CaptionSet
from caption.inference.explaining import explain
from caption.inference.writer import SamplingOptions
from caption.models.attention import Attention
from caption.models.inputs import read_records
from extract.store.store import FeatureStore
from multiview_core.speed.hardware import Hardware
from pipelines.models.loaded import load_writer
from pipelines.report import pictures
from pipelines.report.scoring import References
from tests.support import lines, run, sets


@pytest.fixture
def report(trained, tmp_path):
    """Run caption-report from the shared store, and give the page and the log."""

    def write(*flags, images=trained / "images", model=trained / "run", status=0):
        out = tmp_path / "report.html"
        flags = "--model", model, "--features", trained / "features", "--out", out, *flags
        log = run("caption-report", images, *flags, status=status).stderr
        return out.read_text("utf-8") if out.is_file() else None, log

    return write


def shown(page):
    """Each card's caption by key."""
    cards = re.findall(r'<h2>([^<]*)</h2>\s*<p class="caption">(.*?)</p>', page, re.DOTALL)
    return {key: re.sub("<.*?>", "", caption) for key, caption in cards}


def test_photos_get_the_captions_of_caption_images(trained, tmp_path):
    photos, out = sorted((trained / "images").iterdir())[:3], tmp_path / "report.html"
    run("caption-report", *photos, "--model", trained / "run", "--out", out)
    expected = lines(run("caption-images", *photos, "--model", trained / "run").stdout)
    page = out.read_text("utf-8")
    assert shown(page) == {line["image"]: line["caption"] for line in expected}
    assert all(f"<dd>{line['score']:.2f}</dd>" in page for line in expected)
    assert set(re.findall(r'data-kind="(.*?)"', page)) == {"regions", "words", "guided"}
    assert {url[:5] for url in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}
    assert "Validation CIDEr by epoch" in page


def test_a_words_attention_is_that_of_the_step_that_wrote_it(trained):
    writer = load_writer(trained / "run", Hardware())
    model, store = writer.models[0], FeatureStore(trained / "features")
    records = read_records(store, "scene-000.png", model.spec.inputs.names)
    attention, steps = writer.networks[0].decoder[0].guided_attention, []
    config = writer.decoding(SamplingOptions(), beam=1)

    def record(layer, given):
        layer.forward(*given[:3], maps := {})
        steps.append(maps["guided", 0])

    with attention.register_forward_pre_hook(record):
        writer.find([[records]], config, SamplingOptions())
    explained = explain(writer, records, config)
    count = len(explained.words) + explained.finished
    decoded = torch.cat(steps[:count], dim=2)[0].mean(dim=0)
    np.testing.assert_allclose(explained.maps["guided"][0], decoded, atol=1e-5)


def test_a_model_without_attention_maps_still_gets_a_report(report, monkeypatch):
    honest = Attention.forward
    monkeypatch.setattr(Attention, "forward", lambda *given: honest(*given[:4]))
    page, _ = report("--limit", 1)
    assert shown(page)["scene-000.png"].startswith("a ")
    assert "gives no attention" in page
    assert "Attention maps" not in page and 'class="word"' not in page


def test_the_limit_cuts_and_says_so(report):
    page, log = report("--limit", 2)
    assert list(shown(page)) == ["scene-000.png", "scene-001.png"]
    assert "first 2 of 40 photos" in log


@pytest.mark.parametrize("split", [None, "test"])
def test_cider_is_weighed_over_the_photos_whole_split(split):
    texts = ["a dog runs", "a cat sits", "a dog sits on grass", "two dogs", "a dog runs far"]
    splits = ["test", "test", "test", "train", "train"]
    images = [CaptionedImage(f"{n}.jpg", n, (texts[n],), splits[n]) for n in range(5)]
    found = References(CaptionSet(images), ["0.jpg", "x.jpg"], split)
    truths = {n: [texts[n]] for n in range(3)}
    expected = Cider().compute_score(truths, {n: ["a dog runs by"] for n in truths})[1][0]
    assert expected > 0
    comparisons = found.compare({"0.jpg": "a dog runs by", "x.jpg": "a dog"})
    assert comparisons["0.jpg"].scores["CIDEr"] == pytest.approx(100 * expected)
    assert "x.jpg" not in comparisons


def test_a_split_of_one_image_has_no_cider():
    captions = CaptionSet([CaptionedImage("a.jpg", "a.jpg", ("a dog",), None)])
    scores = References(captions, ["a.jpg"], None).compare({"a.jpg": "a dog"})["a.jpg"].scores
    assert "CIDEr" not in scores and scores["ROUGE-L"] == pytest.approx(100)


def test_unusable_photos_are_skipped_and_listed(report, trained, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for name in ("scene-000.png", "scene-001.png", os.fsdecode(b"caf\xe9.png")):
        shutil.copy(trained / "images" / "scene-000.png", folder / name)
    (folder / "scene-002.png").touch()
    page, _ = report(images=folder, status=3)
    reasons = [line["reason"] for line in lines(tmp_path / "report.html.skipped.jsonl")]
    assert list(shown(page)) == ["scene-000.png"]
    for part, reason in zip(["is not in", "has changed", "is empty"], reasons, strict=True):
        assert part in reason and part in page
    assert report(images=folder / "scene-002.png", status=2)[0] == page


def test_only_a_report_is_replaced_unasked(report, tmp_path):
    (tmp_path / "report.html").write_text("<p>mine")
    page, log = report(status=2)
    assert page == "<p>mine" and "--overwrite" in log
    assert len(shown(report("--limit", 1, "--overwrite")[0])) == 1
    page, _ = report("--limit", 2)
    assert len(shown(page)) == 2
    (tmp_path / "report.html").write_text(annotated := f"{page}<p>my notes", "utf-8")
    assert report(status=2)[0] == annotated


def test_an_ensemble_is_refused(report, trained):
    assert "--model once" in report("--model", trained / "run", status=2)[1]


@pytest.mark.parametrize("log", [None, "{", '{"epoch": 1}\n', "3\n"])
def test_curves_are_left_out_without_a_sound_log(report, trained, tmp_path, log):
    model = shutil.copytree(trained / "run", tmp_path / "run")
    (model / "metrics.jsonl").unlink()
    if log is not None:
        (model / "metrics.jsonl").write_text(log)
    page, said = report("--limit", 1, model=model)
    assert "no readable metrics.jsonl" in page
    assert ("is damaged" in said) == (log is not None)


def test_the_self_critical_loss_is_not_drawn_as_a_loss_per_word():
    history = [
        {"epoch": 1, "phase": "cross_entropy", "loss": 3.0, "CIDEr": 40},
        {"epoch": 2, "phase": "self_critical", "loss": -0.1, "reward": 0.5, "CIDEr": 50},
    ]
    assert pictures.points(history, "loss") == [(1, 3.0)]
    assert "Self-critical reward" in pictures.learning_curves(history)
    assert "Self-critical reward" not in pictures.learning_curves(history[:1])


def test_a_large_map_is_averaged_down():
    weights = np.zeros((20, 1280), np.float32)
    weights[3, 1005] = 0.4
    picture = Image.open(io.BytesIO(base64.b64decode(pictures.heat_map(weights).split(",")[1])))
    brightness = np.asarray(picture.convert("L"))
    assert brightness.shape == (20, 128)
    assert np.unravel_index(brightness.argmax(), brightness.shape) == (3, 100)


def test_the_pipeline_ends_with_a_report_and_keeps_it_up_to_date(trained, offline_views, tmp_path):
    shutil.copytree(trained / "features", tmp_path / "features")
    out, captions = tmp_path / "report.html", shutil.copy(trained / "captions.csv", tmp_path)
    command = ["caption-pipeline", trained / "images", "--captions", captions, "--out", tmp_path]
    command += [*offline_views(), *sets(epochs=2), "--metrics", "CIDEr"]
    out.write_text("<p>mine")
    assert "--overwrite" in run(*command, status=2).stderr
    assert not (tmp_path / "run").exists()

    out.unlink()
    assert list(json.loads(run(*command).stdout)) == ["CIDEr"]
    results = {line["image"]: line["caption"] for line in lines(tmp_path / "results.jsonl")}
    assert shown(out.read_text("utf-8")) == results
    written = out.stat().st_mtime_ns
    run(*command)
    assert out.stat().st_mtime_ns == written
    run(*command, "--beam", "1")
    assert out.stat().st_mtime_ns > written
