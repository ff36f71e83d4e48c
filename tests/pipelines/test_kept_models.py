"""Which epochs a run keeps, what it says of them, and what its shared files show."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from caption.training.validation import Validator
from pipelines import evaluate
from tests.support import lines, run, sets, toy_data

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script_validation(monkeypatch, *scores):
    """Give the epochs these scores, and return the list that collects their weights."""
    weights = []

    def validate(self, network, check_stop):
        weights.append({name: value.clone() for name, value in network.state_dict().items()})
        return {"CIDEr": scores[len(weights) - 1], "val_loss": 1.0}

    monkeypatch.setattr(Validator, "__call__", validate)
    return weights


def assert_holds(folder, weights):
    torch.testing.assert_close(load_file(f"{folder}/model.safetensors"), weights, rtol=0, atol=0)


def test_too_few_validation_images_keep_the_last_epoch_and_show_no_score(monkeypatch):
    toy_data(Path(), count=22)
    weights = script_validation(monkeypatch, 10.0, 237.5, 20.0)
    said = run("caption-train", *sets(epochs=3)).stderr
    assert_holds("run", weights[2])
    assert "CIDEr" not in said and "(best)" not in said and "last epoch" in said
    assert "Too few examples" in Path("run/README.md").read_text()


def test_the_best_model_of_each_phase_is_kept(monkeypatch):
    toy_data(Path(), count=60)
    weights = script_validation(monkeypatch, 30.0, 10.0, 25.0, 20.0)
    run("caption-train", *sets(epochs=2, self_critical_epochs=2, self_critical_rate=1e-3))
    assert_holds("run", weights[0])
    assert_holds("run/phases/cross_entropy", weights[0])
    assert_holds("run/phases/self_critical", weights[2])
    run("caption-images", "--features", "features", "--model", "run/phases/self_critical")


def test_the_gain_of_fine_tuning_is_the_difference_of_the_two_models_scores():
    toy_data(Path())
    run("caption-train", "--out", "start", *sets(epochs=2))
    captions = Path("captions.jsonl")
    captions.write_text(captions.read_text().replace("dog", "zebra"))
    command = "caption-train", "--init", "start", *sets(epochs=6, learning_rate=3e-3)
    said = run(*command).stderr
    scores = {}
    for model in ("start", "run"):
        flags = "--features", "features", "--split", "val", "--out", f"{model}.jsonl"
        run("caption-images", "--model", model, *flags)
        scores[model] = evaluate(f"{model}.jsonl", captions, metrics=["CIDEr"])["CIDEr"]
    gain = json.loads(Path("run/gain.json").read_text())
    assert gain["difference"] == pytest.approx(scores["run"] - scores["start"])
    assert gain["low"] < gain["difference"] < gain["high"]
    shown = "{difference:+.1f} ({low:+.1f} to {high:+.1f})".format(**gain)
    assert shown in said and shown in run(*command).stderr


def test_a_model_names_no_folder_of_its_maker_and_still_finds_its_weights(trained):
    for name in ("model.json", "README.md"):
        assert str(trained.parent) not in (trained / "run" / name).read_text()
    photo = min((trained / "images").iterdir())
    assert lines(run("caption-images", photo, "--model", trained / "run").stdout)


def test_names_in_the_card_stay_text():
    toy_data(Path(), widths={"run:/home/ada/<b>detector": 8})
    run("caption-train", "--out", start := "[x](y)|\n# z", *sets(epochs=1))
    run("caption-train", "--init", start, *sets(epochs=1))
    card = Path("run/README.md").read_text()
    assert r"| Started from | \[x\](y)\|␊# z |" in card
    assert r"| Views | run:./\<b\>detector," in card


def test_a_format_1_run_that_was_killed_in_its_second_phase_resumes():
    shutil.copytree(FIXTURES / "run-v1", ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "run-v1-killed", "killed")
    settings = sets(epochs=2, self_critical_epochs=2, width=8, heads=2, batch_size=4)
    said = run("caption-train", "--config", "small", "--out", "killed", *settings).stderr
    assert "Resuming at step 1 of 3 in epoch 3" in said
    assert [line["epoch"] for line in lines(Path("killed/metrics.jsonl"))] == [1, 2, 3, 4]
    run("caption-images", "--features", "features", "--model", "killed")
