"""The review page in Chromium."""

import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from caption.data import CaptionFiles
from tests.pipelines.browser import CTRL, SHIFT, browse, needs_chromium
from tests.support import run

pytestmark = [needs_chromium, pytest.mark.slow]

MARKUP = "</textarea></script><!--<u>\"'&amp;{{7*7}}"
KEY = "=<u title=\"'>&amp;.png"
REFERENCES = {KEY: "one blue kite", "10.png": "two red buses", "2.png": "a red ball on grass"}
RESULTS = {KEY: MARKUP, "10.png": "red buses", "2.png": "a red ball on grass"}
TAGS = ["tram", MARKUP]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("captions.json").write_text(json.dumps(REFERENCES))
    for key in REFERENCES:
        Image.new("RGB", (800, 600), "teal").save(key)


def review(results=RESULTS):
    rows = [{"image": key, "caption": text, "tags": TAGS} for key, text in results.items()]
    Path("results.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = "--results", "results.jsonl", "--captions", "captions.json", "--out", "review.html"
    run("caption-report", *REFERENCES, *flags)
    return Path("review.html").absolute()


def shown(tab, selector="textarea", field="value"):
    found = f"document.querySelectorAll('.tile:not([hidden]) {selector}')"
    return tab.run(f"return [...{found}].map((element) => element.{field})")


def replace_first(tab, text):
    tab.run("document.querySelector('textarea').focus()")
    tab.press("a", CTRL)
    tab.type(text)


def saved(tab):
    """Save the CSV, and return its captions as training reads them."""
    tab.press("s", CTRL)
    tab.wait_for("Browser.downloadProgress", state="completed")
    return {
        image.name: image.captions for image in CaptionFiles.of("corrections.csv").read().images
    }


def test_a_review_starts_with_the_worst_and_sorts_and_searches():
    def change(control, value, event):
        tab.run(f"{control}.value = '{value}'; {control}.dispatchEvent(new Event('{event}'))")
        return shown(tab, "h2", "textContent")

    with browse(review()) as tab:
        assert shown(tab) == list(RESULTS.values())
        assert not tab.run("return document.querySelectorAll('u').length")
        assert change("order", "0 -1", "change") == ["2.png", "10.png", KEY]
        assert change("order", "name", "change") == [KEY, "2.png", "10.png"]
        assert change("search", "RED .png", "input") == ["2.png", "10.png"]
        assert tab.run("return count.textContent") == "2 of 3"


def test_corrections_survive_a_reload_and_training_reads_them_back_exactly():
    typed = ['=SUM(1,2) is "on" a kite,\nsaid the sign', "'=two\ttrams,-1 café", "a tram on grass"]
    with browse(review()) as tab:
        replace_first(tab, typed[0].split("\n")[0])
        tab.press("Enter", SHIFT)
        tab.type(typed[0].split("\n")[1])
        for text in typed[1], "a":
            tab.press("Enter")
            tab.press("a", CTRL)
            tab.type(text)
        tab.press("Tab")
        tab.press("Enter")  # the first tag
        tab.type(" on grass")
        assert tab.run("return large.src") == shown(tab, "img", "src")[2]
        assert tab.run("return large.width") > 2 * shown(tab, "img", "width")[2]
        tab.reload()
        assert shown(tab) == typed
        assert saved(tab) == {key: (text,) for key, text in zip(RESULTS, typed, strict=True)}
    with Path("corrections.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]


@pytest.mark.parametrize("everything", [False, True])
def test_unchanged_and_restored_captions_are_saved_only_on_request(everything):
    with browse(review()) as tab:
        replace_first(tab, "a kite")
        tab.press("Enter")
        tab.type(" and a slip")
        tab.run("document.querySelector('.current .before button').click()")
        tab.reload()
        tab.run("everything.click()" * everything)
        expected = (RESULTS if everything else {}) | {KEY: "a kite"}
        assert saved(tab) == {key: (text,) for key, text in expected.items()}


def test_a_correction_belongs_to_one_photo_with_one_caption():
    with browse(review()) as tab:
        replace_first(tab, "a kite")
        review(RESULTS | {KEY: "fog"})
        tab.reload()
        assert shown(tab)[0] == "fog"
        review()
        tab.reload()
        assert shown(tab)[0] == "a kite"
        Image.new("RGB", (800, 600), "red").save(KEY)
        review()
        tab.reload()
        assert shown(tab)[0] == MARKUP


def test_a_browser_that_cannot_keep_corrections_says_so():
    with browse(review()) as tab:
        assert tab.run("return forgetful.hidden")
        tab.run("Storage.prototype.setItem = () => { throw new DOMException('full'); }")
        replace_first(tab, "a kite")
        assert not tab.run("return forgetful.hidden")
        assert saved(tab) == {KEY: ("a kite",)}
