"""The Recurrent Image Captioner, through the same commands as the Transformer."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from unittest.mock import ANY

import pytest

from tests.jobs import assert_same_captions
from tests.pipelines.training_runs import ROUNDING, after_step, assert_same_run, terminate
from tests.support import grid_data, lines, random_resnet, run, sets, toy_data

FIXTURE = Path(__file__).parents[1] / "fixtures" / "recurrent-v1"
VARIANTS = {
    "ric-stl": {"attention": "sampled"},
    "ric-daf": {"filter_form": "convolution"},
    "ric-vae": {},
    "transformer": {"tokenizer": "words"},
}
BOTH_PHASES = sets(epochs=2, self_critical_epochs=1, batch_size=12, max_length=7, samples=2)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a model of each architecture, and the true captions."""
    with chdir(folder := tmp_path_factory.mktemp("recurrent")):
        truth = grid_data(folder)
        for name, settings in VARIANTS.items():
            flags = sets(architecture=name, epochs=20, max_length=7, **settings)
            run("caption-train", "--out", name, "--device", "cpu", *flags)
    return folder, truth


@pytest.fixture
def truth(trained, monkeypatch):
    monkeypatch.chdir(trained[0])
    return trained[1]


def captions(*flags):
    return lines(run("caption-images", *flags).stdout)


def accuracy(truth, found):
    return sum(truth[line["image"]] == line["caption"] for line in found) / len(truth)


@pytest.mark.parametrize("name", list(VARIANTS)[:3])
def test_each_variant_learns_from_pixels(truth, name):
    assert json.loads(Path(name, "config.json").read_text())["preset"] == "ric-tiny"
    stored = captions("--model", name, "--features", "features")
    assert accuracy(truth, stored) > 0.9
    assert_same_captions(captions("images", "--model", name), stored)
    history = lines(Path(name, "metrics.jsonl"))
    assert 1 < history[-1]["perplexity"] < 1.5 < history[0]["perplexity"]


def test_it_decodes_in_one_ensemble_with_a_transformer(truth):
    mixed, *alone = (
        captions("--features", "features", *(f"--model={name}" for name in names))
        for names in (["ric-daf", "transformer"], ["ric-daf"], ["transformer"])
    )
    assert accuracy(truth, mixed) > 0.9
    for both, first, second in zip(mixed, *alone, strict=True):
        assert both["score"] not in (first["score"], second["score"])
        if both["caption"] == first["caption"] == second["caption"]:  # by Jensen's inequality
            assert both["score"] >= (first["score"] + second["score"]) / 2 - 1e-5


@pytest.mark.parametrize(("name", "precision"), [("ric-stl", "fp32"), ("ric-vae", "bf16")])
def test_resuming_both_phases_equals_an_unbroken_run(truth, tmp_path, name, precision):
    flags = sets(architecture=name, dropout=0.2, region_dropout=0.3, **VARIANTS[name])
    flags += [*BOTH_PHASES, "--precision", precision, "--device", "cpu", "--out"]
    run("caption-train", *flags, tmp_path / "unbroken")
    for steps in (2, 5):
        with after_step(steps, terminate):
            run("caption-train", *flags, tmp_path / "run", status=1)
    assert "step 1 of 3 in epoch 3" in run("caption-train", *flags, tmp_path / "run").stderr
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.slow
def test_accumulation_changes_nothing(truth, tmp_path):
    # Not on pixels: rounding flips a few of their CNN's ReLUs, which Adam magnifies.
    weights = "--weights", f"r18={random_resnet(tmp_path / 'r18.safetensors', 0)}"
    view = "--backbones", "r18", "--image-size", "r18=96x64", *weights
    run("extract-features", "--out", store := tmp_path / "features", *view)
    for passes in (1, 3):
        flags = sets(architecture="ric-daf", accumulation=passes, epochs=14)
        flags += ["--features", store, "--out", tmp_path / str(passes)]
        run("caption-train", *BOTH_PHASES, *flags)
    assert lines(tmp_path / "1" / "metrics.jsonl")[-1]["reward"] > 0
    assert_same_run(tmp_path / "1", tmp_path / "3", ROUNDING)


def test_fine_tuning_adds_words_and_keeps_the_architecture(truth, tmp_path):
    (new := tmp_path / "new.jsonl").write_text(
        Path("captions.jsonl").read_text().replace("red", "ruby")
    )
    flags = "--init", "ric-vae", "--captions", new, "--out", tmp_path / "tuned"
    refused = run("caption-train", *flags, *sets(architecture="transformer"), status=2)
    assert "architecture=ric-vae, which --init cannot change" in refused.stderr
    run("caption-train", *flags, *sets(beta=0, learning_rate=4e-3, epochs=10, region_dropout=0))
    assert "ruby" in captions("images/000.png", "--model", tmp_path / "tuned")[0]["caption"]


def test_another_architectures_setting_is_refused(truth, tmp_path):
    flags = *sets(architecture="ric-stl", beta=0.1), "--out", tmp_path / "run"
    refused = run("caption-train", *flags, status=2).stderr
    assert "ric-stl has no setting 'beta', which is for architecture=ric-vae" in refused


def test_a_store_without_a_grid_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_data(tmp_path)
    refused = run("caption-train", "--config", "ric-stl", status=2).stderr
    assert "needs a grid view" in refused and "only a, b" in refused and "--backbones" in refused
    assert not Path("run").exists()


@pytest.mark.parametrize("mode", ["amv", "umv"])
def test_of_several_grids_it_asks_for_one(trained, tmp_path, monkeypatch, mode):
    monkeypatch.chdir(tmp_path)
    weights = "--weights", f"r18={random_resnet(tmp_path / 'r18.safetensors', 0)}"
    views = "--backbones", "pixels,r18", "--image-size", "r18=96x64", "--mode", mode
    run("extract-features", trained[0] / "images", *views, *weights)
    flags = "--captions", trained[0] / "captions.jsonl", *sets(architecture="ric-vae", epochs=1)
    assert "--set views=NAME: r18 or pixels" in run("caption-train", *flags, status=2).stderr
    for view, grid in {"r18": (2, 3), "pixels": (2, 3) if mode == "amv" else (8, 8)}.items():
        log = run("caption-train", *flags, *sets(views=view, grid_rows=5), "--out", view).stderr
        assert f"grid_rows follows the view, so it is {grid[0]} and not 5" in log
        config = json.loads(Path(view, "config.json").read_text())
        assert (config["grid_rows"], config["grid_columns"]) == grid
        direct = captions(trained[0] / "images" / "000.png", "--model", view)
        assert_same_captions(direct, captions("--features", "features", "--model", view)[:1])


@pytest.mark.parametrize("name", ["ric-stl", "ric-daf", "ric-vae"])
def test_models_and_training_state_of_format_1_still_open(tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "copy"))
    found = captions("--features", "features", "--model", name)
    expected = lines(Path(name, "expected.jsonl"))
    added = {"digest": ANY}
    assert found == [
        line | added | {"score": pytest.approx(line["score"], abs=1e-4)} for line in expected
    ]
    if name == "ric-vae":  # it has every kind of layer
        resumed = run("caption-train", "--config", f"{name}/config.json", "--out", name)
        assert "step 1 of 2 in epoch 30" in resumed.stderr
