"""The installed plans. The paper's run whole, on a tiny COCO with narrow, seeded detectors."""

import json
import zipfile
from contextlib import chdir
from pathlib import Path

import pytest
import torch
import yaml
from pycocotools.coco import COCO

import experiments
from extract.store.store import FeatureStore
from pipelines.commands.demo import draw_scenes
from pipelines.experiment.plan import read_plan
from tests.support import run

PLANS = Path(experiments.__file__).parent
SMALL = {"width": 8, "heads": 1, "epochs": 1, "self_critical_epochs": 1, "samples": 2}
SMALL |= {"min_count": 1, "max_length": 4, "beam": 1}


def write_split(folder, names, first_id):
    """Draw photos, and return COCO's entry and the caption of each."""
    entries = []
    for number, (old, caption) in enumerate(draw_scenes(folder, len(names), first_id).items()):
        (folder / old).rename(folder / names[number])
        entries.append(({"id": first_id + number, "file_name": names[number]}, caption))
    return entries


def write_karpathy(path, entries, splits):
    images = [
        {"filename": image["file_name"], "cocoid": image["id"], "split": split}
        | {"sentences": [{"raw": caption}]}
        for (image, caption), split in zip(entries, splits, strict=True)
    ]
    path.write_text(json.dumps({"images": images}))


def write_data_sets():
    parts = {}
    for part, ids in (("train", range(1, 3)), ("val", range(3, 7)), ("test", range(7, 9))):
        names = [f"COCO_{part}2014_{number:012d}.jpg" for number in ids]
        parts[part] = write_split(Path(f"coco/{part}2014"), names, ids[0])
    splits = "train", "train", "restval", "val", "test", "test"
    write_karpathy(Path("coco/dataset_coco.json"), parts["train"] + parts["val"], splits)
    (folder := Path("coco/annotations")).mkdir()
    for part, entries in parts.items():
        content, name = {"info": {}, "images": [image for image, _ in entries]}, "image_info"
        if part != "test":
            notes = [{"id": i["id"], "image_id": i["id"], "caption": text} for i, text in entries]
            content["annotations"], name = notes, "captions"
        (folder / f"{name}_{part}2014.json").write_text(json.dumps(content))
    flickr = write_split(Path("flickr30k/flickr30k-images"), [f"{n}.jpg" for n in range(5)], 0)
    write_karpathy(Path("flickr30k/dataset_flickr30k.json"), flickr, splits[1:])
    with zipfile.ZipFile("glove.6B.zip", "w") as archive:
        words = {word for _, caption in parts["train"] + flickr for word in caption.split()}
        lines = (f"{word} {n} 0.5 -1\n" for n, word in enumerate(sorted(words)))
        archive.writestr("glove.6B.300d.txt", "".join(lines))


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """A working folder with the data sets. A mirror serves GloVe and the detectors from it."""
    small = pytest.importorskip("tests.extract.views.test_published").Small
    with chdir(folder := tmp_path_factory.mktemp("paper")), pytest.MonkeyPatch.context() as patch:
        write_data_sets()
        for name in ("r101", "r152", "x101"):
            torch.save(small(name, folder, patch).tensors, f"{name}.pth")
        patch.setenv("MULTIVIEW_CAPTION_MIRROR", folder.as_uri())
        patch.setenv("MULTIVIEW_CAPTION_CACHE", str(folder / "cache"))
        yield


@pytest.mark.slow
def test_every_plan_of_the_paper_runs_and_equal_rows_train_once(downloads):
    trained = {}
    for path in sorted(PLANS.glob("paper/*.yaml")):
        rows = read_plan(Path("paper", path.stem)).rows
        plan = yaml.safe_load(path.read_text())
        plan["settings"] = plan.get("settings", {}) | SMALL
        views = {view for row in rows for view in row.need.views}
        plan["extraction"]["image_sizes"] = dict.fromkeys(views, 64)
        plan["metrics"] = "CIDEr"
        Path(path.name).write_text(yaml.safe_dump(plan, sort_keys=False))
        out = Path("work-flickr30k" if path.stem == "table-4" else "work")
        said = run("caption-experiment", path.name, "--out", out).stderr
        trained[path.stem] = said.count("Epoch 1/2")
        table = json.loads((out / "table.json").read_text())["rows"]
        assert len(table) == len(rows) * len(plan.get("phases", ["best"]))
    assert list(trained.values()) == [4, 4, 3, 3, 0, 4, 5]

    for listed, part in (("captions_val2014", "val"), ("image_info_test2014", "test")):
        coco = COCO(f"coco/annotations/{listed}.json")
        results = coco.loadRes(f"work/submissions/captions_{part}2014_mt_results.json")
        assert sorted(note["image_id"] for note in results.anns.values()) == sorted(coco.imgs)


@pytest.mark.parametrize("path", sorted(PLANS.glob("docs/*.yaml")), ids=lambda path: path.stem)
def test_the_manuals_plans_are_sound(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = yaml.safe_load(path.read_text())
    if "features" in plan:
        FeatureStore.create(Path(plan["features"]), "umv", "siglip2")
    for name in (plan.get("images", "."), *plan["captions"]):
        Path(name).mkdir(parents=True, exist_ok=True)
    assert [row.name for row in read_plan(Path("docs", path.stem)).rows] == list(plan["rows"])
