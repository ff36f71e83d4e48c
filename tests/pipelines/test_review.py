"""Which results of a review keep their `match`, and which are scored again."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from pipelines.jobs import caption_worker, captioning
from pipelines.report import review
from tests.support import run

RECORDED, FRESH = 12.5, 3.0
KEYS = [f"scene-00{number}.png" for number in range(4)]


class Scorer:
    """It stands in for the text tower in `caption-images`."""

    def __init__(self, *_):
        self.summary = id

    def __call__(self, summaries, captions):
        return np.full(len(captions), RECORDED)


class Matcher:
    """It stands in for the view in `caption-report`."""

    def __init__(self, *_):
        pass

    def photos(self, keys):
        return {key: key for key in keys}

    def scores(self, photos, captions):
        return np.full(len(captions), FRESH)


@pytest.fixture(autouse=True)
def photos(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    for key in KEYS:
        shutil.copy(trained / "images" / key, "images")
    monkeypatch.setattr(captioning, "matching_model", lambda models, stores: models[0])
    monkeypatch.setattr(caption_worker, "MatchScorer", Scorer)


def reviewed(results):
    run("caption-report", "--results", results, "--out", "review.html", "--sort", "name")
    page = Path("review.html").read_text("utf-8")
    assert "<b>match</b> says" in page
    return list(map(float, re.findall(r'data-value="(.*?)"', page)))


@pytest.mark.parametrize("results", ["out.jsonl", "out.csv"])
def test_match_is_reused_unless_the_caption_or_the_photo_has_changed(results, trained, monkeypatch):
    run("caption-images", "--model", trained / "run", "--match", "--out", results)
    monkeypatch.setattr(review, "PhotoMatcher", lambda *_: pytest.fail("the view was loaded"))
    assert reviewed(results) == [RECORDED] * 4

    text = Path(results).read_bytes()
    Path(results).write_bytes(re.sub(rb"(scene-001.png.*?)a ", rb"\1one ", text))
    shutil.copy("images/scene-000.png", "images/scene-002.png")
    monkeypatch.setattr(review, "PhotoMatcher", Matcher)
    assert reviewed(results) == [RECORDED, FRESH, FRESH, RECORDED]

    Path(results).write_bytes(text.replace(b"image", b"file_name"))
    assert reviewed(results) == [FRESH] * 4


def test_a_cell_that_is_no_score_is_scored_again_and_tags_are_split(monkeypatch):
    cells = "7.5", "", "nan", "high"
    rows = [f'{key},a ball,{cell},"toy, red ball"' for key, cell in zip(KEYS, cells, strict=True)]
    Path("mine.csv").write_text("\n".join(["image,caption,match,tags", *rows]))
    monkeypatch.setattr(review, "PhotoMatcher", Matcher)
    assert reviewed("mine.csv") == [7.5, FRESH, FRESH, FRESH]
    assert "<button>toy</button><button>red ball</button>" in Path("review.html").read_text("utf-8")
