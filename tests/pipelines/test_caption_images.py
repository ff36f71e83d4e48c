import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import pipelines
from extract.views.timm_backbone import TimmBackbone
from tests.support import lines, run, sets, toy_data


@pytest.fixture
def folder(tmp_path, monkeypatch, trained):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "run", "run")
    Path("images").mkdir()
    for path in sorted((trained / "images").iterdir())[:5]:
        shutil.copy(path, "images")
    return trained


def captions(*flags, status=0):
    return lines(run("caption-images", *flags, status=status).stdout)


def assert_same(found, expected):
    assert [(a["image"], a["caption"]) for a in found] == [
        (b["image"], b["caption"]) for b in expected
    ]
    assert [a["score"] for a in found] == pytest.approx([b["score"] for b in expected], abs=1e-3)


def test_a_photo_gets_the_caption_that_its_stored_features_get(folder):
    found = captions()
    assert_same(found, captions("--features", folder / "features")[:5])
    assert len({line["caption"] for line in found}) > 1 and all(line["score"] < 0 for line in found)


def test_the_python_api_captions_paths_and_pil_images(folder):
    expected, model = captions("images/scene-001.png")[0], pipelines.load_model()
    for caption in model.caption(["images/scene-001.png", Image.open("images/scene-001.png")]):
        assert (caption.text, caption.score) == (
            expected["caption"],
            pytest.approx(expected["score"], abs=1e-3),
        )
    assert len(model.caption("images/scene-001.png", n_best=4).alternatives) == 3
    with pytest.raises(pipelines.InputError, match="nowhere"):
        model.caption("nowhere.jpg")


def test_jsonl_resumes_after_a_cut_line_and_refuses_other_settings(folder):
    run("caption-images", "--out", "out.jsonl")
    out, expected = Path("out.jsonl"), lines(Path("out.jsonl"))
    first, second, third, *_ = out.read_text().splitlines(keepends=True)
    out.write_text(first + second.replace('"a ', '"KEPT a ') + third[:20])
    assert "2 were done" in run("caption-images", "--out", out).stderr
    expected[1]["caption"] = "KEPT " + expected[1]["caption"]
    assert_same(lines(out), expected)
    assert "(beam)" in run("caption-images", "--out", out, "--beam", "2", status=2).stderr
    assert_same(lines(out), expected)
    run("caption-images", "--out", out, "--beam", "2", "--overwrite")
    assert len(lines(out)) == 5 and "KEPT" not in out.read_text()


@pytest.mark.parametrize("name", ["mine.jsonl", "mine.csv", "mine.json"])
def test_a_file_of_the_users_is_never_replaced_unasked(folder, name):
    Path(name).write_text("precious")
    assert "--overwrite" in run("caption-images", "--out", name, status=2).stderr
    assert Path(name).read_text() == "precious"


def test_csv_keeps_formulas_as_text_and_lists_what_it_skipped(folder):
    shutil.copy("images/scene-000.png", "images/=1+1, é.png")
    Path("images/bad.jpg").write_text("no")
    for _ in range(2):
        run("caption-images", "--out", "out.csv", status=3)
        rows = list(csv.DictReader(Path("out.csv").read_text("utf-8").splitlines()))
        assert len(rows) == 6 and rows[0]["image"] == "'=1+1, é.png"
        assert [line["image"] for line in lines(Path("out.csv.skipped.jsonl"))] == ["bad.jpg"]


def test_coco_results_load_in_pycocotools_with_the_references_ids(folder):
    from pycocotools.coco import COCO

    images = [{"id": 7 + n, "file_name": f"scene-00{n}.png"} for n in range(5)]
    notes = [{"id": n, "image_id": 7 + n, "caption": "a red circle"} for n in range(5)]
    Path("refs.json").write_text(json.dumps({"info": {}, "images": images, "annotations": notes}))
    run("caption-images", "--captions", "refs.json", "--out", "results.json")
    assert sorted(COCO("refs.json").loadRes("results.json").imgToAnns) == [7, 8, 9, 10, 11]
    scored = run(
        "caption-eval", "results.json", "--captions", "refs.json", "--metrics", "BLEU-1", "--json"
    )
    assert json.loads(scored.stdout)["BLEU-1"] > 0
    shutil.copy("images/scene-000.png", "COCO_test2014_000000000042.jpg")
    printed = run("caption-images", "COCO_test2014_000000000042.jpg", "--format", "coco").stdout
    assert json.loads(printed)[0]["image_id"] == 42


def test_sidecars_are_never_replaced_unasked_and_a_shared_one_is_reported(folder):
    expected = captions()
    shutil.copy("images/scene-000.png", "images/scene-000.webp")
    Path("images/scene-001.txt").write_text("mine")
    run("caption-images", "--format", "txt", status=3)
    assert Path("images/scene-000.txt").read_text() == expected[0]["caption"] + "\n"
    assert Path("images/scene-001.txt").read_text() == "mine"
    assert "shares the sidecar" in lines(Path("images/skipped.jsonl"))[0]["reason"]
    run("caption-images", "--format", "txt", "--overwrite", status=3)
    assert Path("images/scene-001.txt").read_text() == expected[1]["caption"] + "\n"


def test_a_key_never_leaves_the_output_folder(folder):
    Path("lists").mkdir()
    shutil.copy("images/scene-000.png", "lists/own.png")
    Path("lists/a.txt").write_text("../images/scene-000.png\nown.png\n")
    run("caption-images", "lists/a.txt", "--format", "txt", "--out", "out", status=3)
    assert sorted(map(str, Path().rglob("*.txt"))) == ["lists/a.txt", "out/own.txt"]


def test_a_name_that_is_not_utf8_survives_resuming(folder):
    name = os.fsdecode(b"caf\xe9.png")
    shutil.copy("images/scene-000.png", Path("images", name))
    for _ in range(2):
        run("caption-images", "--out", "out.jsonl")
        assert [line["image"] for line in lines(Path("out.jsonl"))].count(name) == 1


@pytest.mark.slow
def test_decoding_flags(folder):
    (best,) = captions("images/scene-000.png", "--n-best", "4")
    scores = [best["score"], *(other["score"] for other in best["alternatives"])]
    assert len(scores) == 4 and len({a["caption"] for a in [best, *best["alternatives"]]}) == 4
    assert {len(line["caption"].split()) for line in captions("--max-length", "3")} <= {1, 2, 3}
    for line in captions("--min-length", "9", "--no-repeat-ngram", "1"):
        assert len(set(line["caption"].split())) == len(line["caption"].split()) >= 9
    sampling = ["--sample", "--temperature", "3"]
    sampled = captions(*sampling)
    assert_same(captions("images/scene-003.png", *sampling), sampled[3:4])
    other = captions(*sampling, "--seed", "1")
    assert [line["caption"] for line in other] != [line["caption"] for line in sampled]


def test_an_ensemble_of_a_model_with_itself_is_that_model(folder):
    assert_same(captions("--model", "run", "--model", "run"), captions())


@pytest.mark.slow
def test_seven_mixed_members_run_each_distinct_view_once(folder, offline_views, monkeypatch):
    run("extract-features", folder / "images", "--mode", "umv", "--out", "umv", *offline_views())
    amv, second = folder / "features", "timm:test_resnet"
    members = [(amv, {"views": "r18"}), (amv, {"views": second}), (amv, {}), (amv, {"seed": 1})]
    members += [("umv", {}), ("umv", {"primary": second}), ("umv", {"seed": 1})]
    models = []
    for number, (store, settings) in enumerate(members):
        data = ["--features", store, "--captions", folder / "captions.csv"]
        run("caption-train", *data, "--out", number, *sets(epochs=2, **settings))
        models += ["--model", number]
    stored, seen = captions(*models, "--features", amv, "--features", "umv"), []
    feature_map = TimmBackbone.feature_map
    monkeypatch.setattr(
        TimmBackbone, "feature_map", lambda self, x: seen.append(len(x)) or feature_map(self, x)
    )
    assert_same(captions(*models), stored[:5])
    # r18's grid; the second view on r18's boxes, on their cells alone, and on its own grid
    assert seen.count(5) == 4
    assert (
        "has the regions of" in run("caption-images", *models, "--features", amv, status=2).stderr
    )


def test_features_of_another_recipe_are_refused(folder, offline_views):
    run("extract-features", *offline_views(), "--image-size", "r18=96")
    assert "image_size" in run("caption-images", "--features", "features", status=2).stderr


def test_moved_weights_are_found_by_hash(folder, monkeypatch):
    expected, store = captions(), pipelines.FeatureStore(folder / "features")
    wrong, right = (store.info(name).provenance["weights_path"] for name in store.views)
    Path("kept").mkdir()
    kept = shutil.copy(right, Path("kept/renamed"))
    Path("kept/another-of-its-size").write_bytes(bytes(kept.stat().st_size))
    monkeypatch.setenv("MULTIVIEW_CAPTION_CACHE", "empty")
    shutil.copy(wrong, "kept")
    given = "--weights", f"{store.views[1]}={wrong}"
    assert "SHA-256" in run("caption-images", *given, status=2).stderr
    monkeypatch.setenv("MULTIVIEW_CAPTION_WEIGHTS", "kept")
    assert_same(captions(), expected)


def test_a_model_of_imported_features_asks_for_a_store(folder):
    toy_data(Path())
    run("caption-train", *sets(epochs=1), "--out", "imported")
    assert "--features" in run("caption-images", "--model", "imported", status=2).stderr
    both = ["--model", "imported", "--model", "run"]
    assert "different vocabularies" in run("caption-images", *both, status=2).stderr


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda content: content[:-100], "cut short"),
        ("model.json", lambda content: content[:-100], "not valid JSON"),
        ("model.json", lambda content: content.replace(b'version": ', b'version": 9'), "Upgrade"),
        ("model.json", lambda content: content.replace(b'"width": 64', b'"width": 32'), "not fit"),
    ],
)
def test_a_broken_model_is_an_error(folder, name, change, message):
    path = Path("run", name)
    path.write_bytes(change(path.read_bytes()))
    assert message in run("caption-images", status=2).stderr


def test_resuming_notices_other_boxes_and_splits(folder):
    def refusal(*flags):
        return run("caption-images", *flags, status=2).stderr

    flags = ["images/scene-000.png", "--boxes", "boxes.json", "--out", "boxes.jsonl"]
    Path("boxes.json").write_text('{"scene-000.png": [[0, 0, 9, 9]]}')
    run("caption-images", *flags)
    Path("boxes.json").write_text('{"scene-000.png": [[0, 0, 90, 90]]}')
    assert "(boxes)" in refusal(*flags)

    flags = ["--captions", "refs.csv", "--split", "test", "--out", "split.jsonl"]
    Path("refs.csv").write_text("image,caption,split\nscene-000.png,a shape,test\n")
    run("caption-images", *flags)
    Path("refs.csv").write_text("image,caption,split\nscene-002.png,a shape,test\n")
    assert "outside this split" in refusal(*flags)
