import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from extract.store.store import FeatureStore
from extract.views.timm_backbone import TimmBackbone
from pipelines.commands.demo import draw_scenes
from tests.jobs import assert_same_features
from tests.support import lines, random_resnet, run, start, wait_until

SECOND = "timm:test_resnet"


@pytest.fixture
def extract(tmp_path, monkeypatch, offline_views):
    monkeypatch.chdir(tmp_path)
    draw_scenes(Path("images"), 6)

    def extract(*flags, views=(), status=0):
        return run("extract-features", *offline_views(*views), *flags, status=status).stderr

    return extract


def shards(store="features"):
    return {path: path.stat().st_mtime_ns for path in Path(store).rglob("*.mdb")}


@pytest.mark.parametrize(
    ("flags", "counts"),
    [([], [4, 4]), (["--primary", SECOND], [9, 9]), (["--mode", "umv"], [4, 9])],
)
def test_amv_shares_the_primarys_boxes_and_umv_does_not(extract, flags, counts):
    assert "disk space" in extract(*flags, "--max-boxes", "2")
    store = FeatureStore("features")
    assert len(store.keys()) == 6
    first, second = (store.read("scene-000.png", view) for view in ("r18", SECOND))
    assert [len(first.regions), len(second.regions)] == counts
    assert (first.boxes_hash == second.boxes_hash) == (store.mode == "amv")
    assert first.image_size == (128, 128) and first.regions.boxes.max() == 128


def test_the_default_views_are_grids_and_only_for_a_new_store(extract):
    refusal = run("extract-features", "--max-boxes", 36, status=2).stderr
    assert "siglip2 and dinov2-b, are grids" in refusal and not Path("features").exists()
    run("extract-features", "--backbones", "pixels")
    run("extract-features")
    assert FeatureStore("features").views == ["pixels"]


def test_a_view_added_later_equals_one_extracted_together(extract):
    extract(views=["r18"])
    before = shards()
    extract(views=[SECOND])
    assert before.items() <= shards().items() and len(shards()) == 2
    extract("--out", "together")
    assert_same_features("features", "together")


def test_only_new_and_changed_images_are_done_again_and_in_every_view(extract):
    extract()
    before = shards()
    os.utime("images/scene-001.png", (1, 1))
    assert "Extracted 0 " in extract() and shards() == before
    Image.new("RGB", (50, 70), "red").save("images/scene-002.png")
    said = extract(views=["r18"])
    assert "Extracted 1 " in said and "photos again: 'scene-002.png'" in said
    shutil.copy("images/scene-000.png", "images/new.png")
    assert "Extracted 1 " in run("extract-features").stderr  # with the store's own recipes
    extract("--out", "fresh")
    assert_same_features("features", "fresh")


def test_bad_images_are_listed_and_retried(extract):
    Path("images/empty.jpg").touch()
    Path(os.fsdecode(b"images/caf\xe9.jpg")).write_text("words")
    Image.new("RGB", (1, 1)).save("images/dot.png")
    Image.new("RGB", (1, 3000)).save("images/sliver.png")
    extract(status=3)
    skipped = {line["image"]: line["reason"] for line in lines(Path("features/skipped.jsonl"))}
    assert skipped.keys() == {"empty.jpg", os.fsdecode(b"caf\xe9.jpg")}
    assert "empty" in skipped["empty.jpg"] and len(FeatureStore("features").keys()) == 8
    for name in skipped:
        shutil.copy("images/dot.png", Path("images", name))
    assert "Extracted 2 " in extract()
    assert not Path("features/skipped.jsonl").exists()


def test_given_boxes_are_all_kept_in_their_order(extract):
    boxes = {f"scene-00{n}": [[60, 60, 120, 90], [0, 0, 128, 128], [5, 5, 5, 5]] for n in range(5)}
    Path("boxes.json").write_text(json.dumps(boxes))
    extract("--boxes", "boxes.json", "--max-boxes", "1", status=3)
    assert [line["image"] for line in lines(Path("features/skipped.jsonl"))] == ["scene-005.png"]
    boxes |= {"scene-004": [[1, 2, 3, 4]], "scene-005": [[1, 2, 3, 4]]}
    Path("boxes.json").write_text(json.dumps(boxes))
    assert "Extracted 2 " in extract("--boxes", "boxes.json")
    store = FeatureStore("features")
    for name, expected in boxes.items():
        for view in store.views:
            assert store.read(f"{name}.png", view).regions.boxes.tolist() == expected
    Path("boxes.json").write_text('{"scene-000.png": [[60, 60, 20, 20]]}')
    assert "width, height" in extract("--boxes", "boxes.json", status=2)


def test_another_recipe_is_refused_by_name(extract):
    extract()
    before, other = shards(), random_resnet(Path("other.safetensors"), 9)
    for flags, message in (
        (["--image-size", "r18=96"], "image_size is [96, 96] instead of [64, 64]"),
        (["--weights", f"r18={other}"], "weights is"),
        (["--grid-size", "r18=1"], "cells"),
        (["--mode", "umv"], "has the mode amv"),
        (["--primary", SECOND], "has the primary r18"),
    ):
        assert message in extract(*flags, status=2)
    assert shards() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--backbones", "r19"], "Did you mean r18"),
        (["--weights", "r50=x.pth"], "--weights names r50"),
        (["--weights", "r18=x.pth"], "Cannot read the weights"),
        (["--image-size", "r18=big"], "PIXELS or WIDTHxHEIGHT"),
        (["--min-boxes", "9", "--max-boxes", "3"], "at most --max-boxes"),
        (["--out", "images"], "not a feature store"),
    ],
)
def test_wrong_usage_writes_nothing(extract, flags, message):
    assert message in extract(*flags, status=2)
    assert not Path("features").exists()


def test_without_detectron2_its_views_say_how_to_get_it(extract, monkeypatch):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    assert "conda-forge" in run("extract-features", "--backbones", "r101", status=2).stderr
    extract()


def test_running_out_of_memory_or_range_costs_only_that_image(extract, monkeypatch):
    Image.new("RGB", (30, 30)).save("images/greedy.png")
    Image.new("RGB", (40, 40)).save("images/loud.png")
    find = TimmBackbone.find

    def fragile(self, pictures):
        if any(picture.width == 30 for picture in pictures):
            raise torch.OutOfMemoryError
        found = find(self, pictures)
        for picture, regions in zip(pictures, found, strict=True):
            regions.features[0, 0] = 1e6 if picture.width == 40 else 0
        return found

    monkeypatch.setattr(TimmBackbone, "find", fragile)
    extract(status=3)
    greedy, loud = lines(Path("features/skipped.jsonl"))
    assert "memory" in greedy["reason"] and "overflows" in loud["reason"]
    assert len(FeatureStore("features").keys()) == 6


@pytest.mark.parametrize("damage", ["cut", "altered", "deleted"])
def test_running_again_repairs_a_damaged_shard(extract, damage):
    extract("--shard-size", "3")
    shutil.copytree("features", "sound")
    path = min(shards())
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[:9000] if damage == "cut" else content)
    if damage == "deleted":
        path.unlink()
    assert "Extracted 3 " in extract()
    run("feature-store", "verify", "features")
    assert_same_features("features", "sound")


@pytest.mark.slow
def test_after_a_kill_finished_shards_are_not_done_again(extract, offline_views):
    draw_scenes(Path("images"), 80)
    process = start("extract-features", *offline_views(), "--shard-size", "4")
    wait_until(lambda: len(list(Path("features").rglob("*.index"))) >= 5, process)
    process.kill()
    process.communicate()
    before, done = shards(), len(FeatureStore("features").keys())
    assert 0 < done < 80
    assert f"Extracted {80 - done} " in extract("--shard-size", "4")
    assert before.items() <= shards().items() and not list(Path("features").rglob("*.partial"))
    extract("--out", "unbroken")
    assert_same_features("features", "unbroken")


def test_a_detector_is_the_default_primary_and_others_give_what_they_give_alone(
    extract,
):
    pytest.importorskip("detectron2")
    detector = f"run:{Path(__file__).parents[1] / 'fixtures/detector-format-1'}"
    views = ["--backbones", f"r18,{detector}", "--min-boxes", "3", "--max-boxes", "5"]
    extract(*views, views=["r18"])
    store = FeatureStore("features")
    assert store.primary == detector
    boxes = {key: store.read(key).regions.boxes.tolist() for key in store.keys()}  # noqa: SIM118
    assert all(3 <= len(found) <= 5 for found in boxes.values())
    Path("boxes.json").write_text(json.dumps(boxes))
    extract("--boxes", "boxes.json", "--out", "alone", views=["r18"])
    for key in boxes:
        together, alone = (s.read(key, "r18").regions for s in (store, FeatureStore("alone")))
        np.testing.assert_allclose(together.features, alone.features, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_lower_precision_gives_nearly_the_same_features(extract, precision):
    extract("images/scene-000.png")
    extract("images/scene-000.png", "--precision", precision, "--out", "low")
    for view in ("r18", SECOND):
        full, low = (
            FeatureStore(store).read("scene-000.png", view).regions.features.astype(float)
            for store in ("features", "low")
        )
        assert 0 < np.linalg.norm(full - low) < 0.05 * np.linalg.norm(full)
