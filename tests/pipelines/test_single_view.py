"""A model of one view needs no other view, though its store is AMV."""

import json
from pathlib import Path

from extract.store.manifest import ViewInfo
from extract.store.recipe import PRIMARY_BOXES, Recipe, RegionRule
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from pipelines.commands.demo import draw_scenes, write_captions
from tests.extract.store.stores import WIDTH, numbered, record
from tests.support import lines, random_resnet, run, sets


def test_on_the_cells_of_a_grid_it_needs_no_weights_of_the_primary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_captions(Path("captions.csv"), draw_scenes(Path("images"), 12))
    weights = random_resnet(Path("r18.safetensors"), 0)
    views = "--backbones", "r18,pixels", "--image-size", "r18=96x64", "--weights", f"r18={weights}"
    run("extract-features", *views)
    run("caption-train", *sets(views="pixels", epochs=1))
    weights.unlink()

    assert "r18" not in Path("run/model.json").read_text()
    from_photos = lines(run("caption-images", "images").stdout)
    from_store = lines(run("caption-images", "--features", "features").stdout)
    assert [row["caption"] for row in from_photos] == [row["caption"] for row in from_store]
    run("extract-features", "--model", "run", "--out", "alone")
    pooled, alone = (
        FeatureStore(name).read("scene-000.png", "pixels") for name in ("features", "alone")
    )
    assert alone.regions.features.tolist() == pooled.regions.features.tolist()
    assert alone.regions.boxes.tolist() == pooled.regions.boxes.tolist()


def test_on_a_detectors_boxes_it_is_trained_only_if_that_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = FeatureStore.create(Path("features"), "amv", "a")
    for name, rule in {"a": RegionRule("detected", 0.2, 1, 3), "b": PRIMARY_BOXES}.items():
        store.add_view(ViewInfo(name, Recipe(width=WIDTH, regions=rule)))
    with StoreWriter(store) as writer:
        for key in numbered(12):
            writer.add({view: record(key, view) for view in "ab"})
    Path("captions.csv").write_text("image,caption\n" + "".join(f"{k},a dog\n" for k in store))

    refusal = run("caption-train", *sets(views="b"), status=2).stderr
    assert "--backbones b" in refusal and "--set primary=a" in refusal
    assert not Path("run").exists()
    run("caption-train", *sets(views="b", primary="a", epochs=1))
    assert json.loads(Path("run/model.json").read_text())["box_source"]["name"] == "a"
    run("caption-train", "--config", "run/config.json", "--out", "again")
