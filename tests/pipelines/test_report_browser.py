"""A report in Chromium. A probe script acts as a user would, and returns its findings."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from caption.inference.explaining import explain
from caption.inference.writer import SamplingOptions
from caption.models.inputs import read_records
from caption.models.names import POINTERS, Names
from caption.saving.saved_model import WEIGHTS_NAME, ModelSpec, write_tensors
from caption.text.subwords import Subwords
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.speed.hardware import Hardware
from pipelines.models.loaded import load_writer
from tests.pipelines.browser import browse, needs_chromium
from tests.support import grid_data, run, sets

pytestmark = [needs_chromium, pytest.mark.slow]

MARKUP = "</script><!--<u>\"'&amp;{{7*7}}"
KEY = "<u title=\"'>&amp;.png"
WIDTH, HEIGHT = 200, 100
BOXES = {
    "a": np.array([[0, 0, 50, 50], [60, 50, 120, 100], [150, 10, 200, 40]], np.float32),
    MARKUP: np.array([[20, 20, 100, 80], [100, 0, 200, 100]], np.float32),
}
CLASSES = ["dog", MARKUP, "ball"]

PROBE = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const visible = (selector) =>
  all(selector).filter((element) => getComputedStyle(element).visibility === "visible");
const point = (element, type, at) => element.dispatchEvent(new PointerEvent(type, at));
const [canvas, words, choice] = [all("canvas")[0], all(".word"), all("#block")[0]];
const photo = canvas.getBoundingClientRect();
const fractions = (box) => {
  const { left, top, right, bottom } = box.getBoundingClientRect();
  const across = (x) => (x - photo.left) / photo.width;
  const down = (y) => (y - photo.top) / photo.height;
  return [across(left), down(top), across(right), down(bottom)];
};
const shade = (box) => {
  const [x1, y1, x2, y2] = fractions(box);
  const centre = [((x1 + x2) / 2) * canvas.width, ((y1 + y2) / 2) * canvas.height];
  return canvas.getContext("2d").getImageData(...centre, 1, 1).data[3] / 255;
};
const state = () => ({
  words: texts(".word.lit"),
  boxes: visible(".box").map(fractions),
  shades: all(".layer:first-of-type .box").map(shade),
  readout: texts(".readout")[0],
});

const found = { rest: state(), labels: visible(".box span").map((label) => label.textContent) };
for (const block of ["1", "2", "mean"]) {
  choice.value = block;
  found[block] = words.map((word) => (point(word, "pointerenter"), state()));
}
point(words.at(-1), "pointerleave");
found.left = state();
words[1].click();
point(words[0], "pointerenter");
point(words[0], "pointerleave");
found.tapped = state();
words[1].blur();
const map = all("[data-kind='view:1'] img")[0], frame = map.getBoundingClientRect();
point(map, "pointermove", { clientX: frame.right - 2, clientY: frame.bottom - 2 });
found.cell = state();
point(map, "pointerleave");
all(".views button")[1].click();
found.second = state();
found.kinds = all(".maps").map((row) => [row.dataset.kind, row.querySelectorAll("img").length]);
found.broken = all("img").filter((image) => !image.naturalWidth).length;
found.injected = all("u").length;
for (const name of ["h2", ".caption", "li", ".views button"]) found[name] = texts(name);
return found;
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A two-block UMV model with a summary region, and markup wherever a user's text can be."""
    folder, generator = tmp_path_factory.mktemp("page"), np.random.default_rng(0)
    store = FeatureStore.create(folder / "features", "umv", "a")
    for name in BOXES:
        store.add_view(ViewInfo(name, Recipe(imported=True, width=8), class_names=CLASSES))
    keys = [KEY, *(f"{number}.png" for number in range(15))]
    with StoreWriter(store) as writer:
        for key in keys:
            regions = {
                name: Regions(
                    generator.normal(size=(len(boxes), 8)), boxes, labels=np.arange(len(boxes))
                )
                for name, boxes in BOXES.items()
            }
            writer.add({name: Record(key, it, (HEIGHT, WIDTH)) for name, it in regions.items()})
    captions = folder / "captions.jsonl"
    rows = [{"image": key, "caption": "the dog's ball"} for key in keys]
    captions.write_text("\n".join(map(json.dumps, rows)))
    shared = "--features", folder / "features", "--captions", captions
    settings = sets(epochs=12, encoder_blocks=1, decoder_blocks=2, image_summary="true")
    run("caption-train", *shared, "--out", folder / "run", *settings, *sets(tokenizer="words"))

    spec = folder / "run" / "model.json"
    spec.write_text(spec.read_text().replace('"the"', json.dumps(MARKUP)))
    captions.write_text(json.dumps({"image": KEY, "caption": f"a {MARKUP}"}))
    Image.new("RGB", (WIDTH, HEIGHT), "teal").save(folder / KEY)
    flags = "--model", folder / "run", "--out", folder / "report.html"
    run("caption-report", folder / KEY, *shared, *flags)
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return probed(folder, PROBE)


def probed(folder, script):
    with browse(folder / "report.html") as tab:
        return tab.run(script)


def assert_boxes(state, expected):
    np.testing.assert_allclose(state["boxes"], expected / np.array([WIDTH, HEIGHT] * 2), atol=0.005)


def test_each_view_shows_its_boxes_where_they_are(found):
    assert_boxes(found["rest"], BOXES["a"])
    assert_boxes(found["second"], BOXES[MARKUP])


@pytest.mark.parametrize("block", ["1", "2", "mean"])
def test_a_word_lights_its_regions_by_their_weights(folder, found, block):
    writer = load_writer(folder / "run", Hardware())
    records = read_records(FeatureStore(folder / "features"), KEY, list(BOXES))
    explained = explain(writer, records, writer.decoding(SamplingOptions()))
    maps = explained.maps["guided"]
    weights = (maps[0] + maps[1]) / 2 if block == "mean" else maps[int(block) - 1]
    for word, state, row in zip(
        map(str.strip, explained.words), found[block], weights[:-1], strict=True
    ):
        assert state["words"] == [word]
        np.testing.assert_allclose(state["shades"], 0.78 * (1 - row[1:] / row[1:].max()), atol=0.01)
        assert state["readout"].startswith(f"{word} → {['whole image', *CLASSES][row.argmax()]} ")


def test_a_tapped_word_stays_lit_and_a_hovered_one_does_not(found):
    assert found["left"]["words"] == [] and found["left"]["boxes"] == found["rest"]["boxes"]
    assert found["tapped"] == found["mean"][1]


def test_a_cell_of_a_map_points_out_its_two_regions(found):
    assert_boxes(found["cell"], np.array([BOXES["a"][-1], BOXES[MARKUP][-1]]))


def test_every_map_is_drawn_by_block(found):
    assert found["kinds"] == [["view:1", 1], ["words", 2], ["guided", 2]]
    assert found["broken"] == 0


def test_text_from_users_stays_text(found):
    assert found["injected"] == 0
    assert found["h2"][0] == KEY
    assert found[".caption"] == [f"{MARKUP} dog's ball"]
    assert found["li"] == [f"a {MARKUP}"]
    assert found["labels"] == CLASSES
    assert found[".views button"][1].startswith(MARKUP)


ADDED_PROBE = """
const all = (selector) => [...document.querySelectorAll(selector)];
all(".views button")[1].click();
return all(".word").map((word) => {
  word.dispatchEvent(new PointerEvent("pointerenter"));
  return {
    word: word.textContent,
    pointed: all(".names .lit").map((name) => name.textContent),
    weights: all(".names li").map((name) => Number(name.style.getPropertyValue("--weight"))),
    layers: all(".box.lit").map((box) => all(".layer").indexOf(box.parentNode)),
    readout: all(".readout")[0].textContent,
  };
});
"""


def test_a_word_shows_its_name_and_its_attention_to_names_and_to_an_added_view(folder, tmp_path):
    spec, vectors = ModelSpec.read(folder / "run"), np.random.default_rng(0).normal(size=(20, 8))
    spec = replace(
        spec,
        architecture=replace(spec.architecture, encoder="single", added_views=1),
        tokenizer=Subwords(" ab", POINTERS),
        decoding=replace(spec.decoding, max_length=3, no_repeat_ngram=1),
        names=Names().extended([f"<u>kea {number}" for number in range(20)], vectors),
    )
    torch.manual_seed(0)
    network = spec.build()
    torch.nn.init.constant_(network.output.bias, -50)  # so that it writes nothing but pointers
    (model := tmp_path / "run").mkdir()
    spec.write(model)
    write_tensors(model / WEIGHTS_NAME, network.state_dict())
    flags = "--features", folder / "features", "--model", model, "--out", tmp_path / "report.html"
    run("caption-report", folder / KEY, *flags)

    writer = load_writer(model, Hardware())
    features = [read_records(FeatureStore(folder / "features"), KEY, list(BOXES))]
    (caption,) = writer.write([features], spec.decoding, SamplingOptions())
    maps, found = explain(writer, features[0], spec.decoding).maps, probed(tmp_path, ADDED_PROBE)
    assert " ".join(state["word"] for state in found) == caption.text
    for state, names, regions in zip(found, maps["names"][1], maps["added:1"][1], strict=False):
        assert state["pointed"] == [state["word"]] and set(state["layers"]) == {1}
        assert state["weights"] == pytest.approx(names, abs=1e-3)
        strongest = ["whole image", *CLASSES][regions.argmax()]
        assert f"→ {strongest} ({regions.max():.0%})" in state["readout"]


WINDOW_PROBE = """
const all = (selector) => [...document.querySelectorAll(selector)];
const extent = (polygon) => {
  const photo = polygon.closest("div").querySelector("img").getBoundingClientRect();
  return [...polygon.points].flatMap((point) => {
    const { x, y } = point.matrixTransform(polygon.getScreenCTM());
    return [(x - photo.left) / photo.width, (y - photo.top) / photo.height];
  });
};
const [moving, ...frames] = all(".window polygon"), words = all(".word");
const point = (word, type) => (word.dispatchEvent(new PointerEvent(type)), extent(moving));
return {
  pointed: words.map((word) => point(word, "pointerenter")),
  left: point(words[0], "pointerleave"),
  frames: frames.map(extent),
  words: all(".frames figcaption").map((word) => word.textContent),
  broken: all("img").filter((image) => !image.naturalWidth).length,
};
"""


def test_the_moving_window_is_drawn_for_each_word(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid_data(tmp_path)
    run("caption-train", "--config", "ric-tiny", *sets(epochs=4))
    run("caption-report", "images/000.png", "--out", "report.html")
    found, writer = probed(tmp_path, WINDOW_PROBE), load_writer("run", Hardware())
    records = read_records(FeatureStore("features"), "000.png", ["pixels"])
    explained = explain(writer, records, writer.decoding(SamplingOptions()))
    tolerance = 0.001
    assert np.ptp(explained.windows, axis=0).max() > 4 * tolerance  # or any step's would match
    np.testing.assert_allclose(found["frames"], explained.windows, atol=tolerance)
    np.testing.assert_allclose(found["pointed"], explained.windows[:-1], atol=tolerance)
    assert found["words"] == [*map(str.strip, explained.words), "[end]"]
    assert (found["left"], found["broken"]) == ([], 0)
