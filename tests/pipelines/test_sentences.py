"""`caption-train --text`, with a mock of the text tower where its vectors must mean something."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from extract.views import text_vectors
from extract.views.text_tower import TextTower
from pipelines.commands.demo import draw_scenes
from pipelines.jobs import training
from tests.extract.views.towers import save_towers
from tests.pipelines.training_runs import ROUNDING, after_step, assert_same_run, terminate
from tests.support import PLACES, SUBJECTS, lines, run, sets

WORDS, WIDTH = (*SUBJECTS, *PLACES), 48
MEANINGS, GAPS = np.split(np.random.default_rng(0).normal(size=(len(WORDS) + 2, WIDTH)), [-2])
CAPTIONS = [f"A {subject} on the {place}." for subject, place in product(SUBJECTS, PLACES)]
PHOTOS = {f"{number:02d}.jpg": CAPTIONS[number % len(CAPTIONS)] for number in range(48)}


def meaning(text):
    return MEANINGS[[word in text for word in WORDS]].sum(axis=0)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def towers(monkeypatch):
    """Photos and sentences that share their meanings, but lie far apart and differ in length."""
    store = FeatureStore.create(Path("features"), "umv", "towers")
    store.add_view(ViewInfo("towers", Recipe(imported=True, width=WIDTH)))
    generator = np.random.default_rng(1)
    with StoreWriter(store) as writer:
        for key, text in PHOTOS.items():
            summary = meaning(text) + 3 * GAPS[0] + generator.normal(0, 0.2, WIDTH)
            regions = Regions(meaning(text.split()[-1])[None, ::-1].repeat(2, 0), summary=summary)
            writer.add({"towers": Record(key, regions)})

    def vectors(hardware, view, texts):
        return np.stack([9 * meaning(text) + 27 * GAPS[1] for text in texts])

    monkeypatch.setattr(training, "_text_vectors", vectors)
    Path("sentences.txt").write_text("\n".join(CAPTIONS))


def write_captions(**splits):
    rows = [
        {"image": key, "caption": PHOTOS[key], "split": split}
        for split, keys in splits.items()
        for key in keys
    ]
    Path("captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def share_right(keys):
    written = lines(run("caption-images", "--features", "features").stdout)
    return np.mean([it["caption"] == PHOTOS[it["image"]] for it in written if it["image"] in keys])


def test_sentences_alone_teach_a_model_to_caption_photos(towers):
    write_captions(val=list(PHOTOS)[:12])
    said = run(
        "caption-train", "--text", "sentences.txt", *sets(batch_size=4, text_noise=0.5)
    ).stderr
    assert "Training on 12 sentences, validating on 12." in said
    assert share_right(PHOTOS) >= 0.9


def test_without_any_captions_it_validates_on_sentences(towers):
    Path("sentences.txt").rename("captions.txt")
    said = run("caption-train", "--text", "captions.txt", *sets(epochs=1)).stderr
    assert "Training on 11 sentences, validating on 1." in said
    assert json.loads(Path("run/model.json").read_text())["inputs"]["summary_only"]


def test_sentences_teach_a_subject_that_no_training_photo_has(towers):
    birds = [key for key, text in PHOTOS.items() if "bird" in text]
    write_captions(train=sorted(PHOTOS.keys() - birds), val=birds)
    run("caption-train", "--text", "sentences.txt", *sets(epochs=20, text_noise=0.5))
    assert share_right(birds) >= 0.75


def test_neither_a_stop_nor_accumulation_changes_what_is_learnt(towers):
    write_captions(train=list(PHOTOS)[:24], val=list(PHOTOS)[24:36])
    flags = "--text", "sentences.txt", *sets(epochs=2, self_critical_epochs=1, region_dropout=0.4)
    run("caption-train", *flags, "--out", "whole")
    with after_step(3, terminate):
        run("caption-train", *flags, status=None)
    assert not Path("run/metrics.jsonl").exists()
    run("caption-train", *flags, *sets(accumulation=3))
    assert_same_run("run", "whole", 10 * ROUNDING)
    Path("sentences.txt").write_text("\n".join(CAPTIONS[1:]))
    assert "other data" in run("caption-train", *flags, status=2).stderr


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("\n...\n", [], "has no sentence"),
        ("One.\nOne.", [], "one sentence, too few"),
        ("One.\nTwo.", sets(image_summary="false"), "image_summary=true"),
    ],
)
def test_refusals_name_the_cause(towers, text, flags, cause):
    Path("sentences.txt").write_text(text)
    assert cause in run("caption-train", "--text", "sentences.txt", *flags, status=2).stderr


def test_a_view_without_a_text_tower_is_refused():
    draw_scenes(Path("images"), 20)
    run("extract-features", "--backbones", "pixels")
    Path("sentences.txt").write_text("\n".join(CAPTIONS))
    command = "caption-train", "--text", "sentences.txt"
    assert "pixels has none" in run(*command, status=2).stderr
    assert "only grids" in run(*command, "--config", "ric-tiny", status=2).stderr


def test_vectors_are_computed_once_even_across_a_stop(tmp_path, monkeypatch):
    save_towers(tmp_path / "towers", "Siglip")
    draw_scenes(Path("images"), 20)
    run("extract-features", "--backbones", "hf:towers", "--image-size", "hf:towers=64")
    texts = [f"A {colour} {shape}." for colour in ("red", "blue") for shape in ("circle", "square")]
    Path("sentences.txt").write_text("\n".join(texts))
    honest, seen = TextTower.__call__, []

    def stopping_once(tower, batch):
        seen.append(batch)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return honest(tower, batch)

    monkeypatch.setattr(text_vectors, "BATCH_SIZE", 2)
    monkeypatch.setattr(TextTower, "__call__", stopping_once)
    flags = "--text", "sentences.txt", *sets(epochs=1)
    assert "Stopped" in run("caption-train", *flags, status=None).stderr
    run("caption-train", *flags)
    run("caption-train", *flags, "--out", "another")
    assert seen == [texts[:2], texts[2:], texts[2:]]
    assert len(lines(run("caption-images", "images").stdout)) == 20
