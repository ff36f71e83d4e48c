import base64
import json
import shutil
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from caption.training import objectives, run_folder
from caption.training.run_folder import RunFolder
from tests.pipelines.training_runs import assert_same_run
from tests.support import SUBJECTS, lines, run, sets, start, toy_data, wait_until

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run-v1"
RANDOM = {"dropout": 0.2, "region_dropout": 0.3, "average_epochs": 1, "checkpoint_seconds": 0}


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return toy_data(tmp_path)


def accuracy(truth, *models):
    flags = [flag for model in models or ["run"] for flag in ("--model", model)]
    found = lines(run("caption-images", "--features", "features", *flags).stdout)
    return sum(truth[line["image"]] == line["caption"] for line in found) / len(truth)


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize(
    ("mode", "settings", "encoder", "views"),
    [
        ("umv", {}, "umv", ["a", "b"]),
        ("umv", {"primary": "b", "word_order": "positional"}, "umv", ["b", "a"]),
        ("amv", {}, "amv", ["a", "b"]),
        ("amv", {"encoder": "umv"}, "umv", ["a", "b"]),
    ],
)
def test_a_model_learns_what_only_both_views_tell(
    tmp_path, monkeypatch, mode, settings, encoder, views
):
    monkeypatch.chdir(tmp_path)
    truth = toy_data(tmp_path, mode=mode)
    assert "preset tiny" in run("caption-train", *sets(epochs=20, **settings)).stderr
    config = read("run/config.json")
    assert (config["encoder"], config["views"]) == (encoder, views)
    assert accuracy(truth) > 0.9


@pytest.mark.parametrize(("cells", "status"), [(2, 0), (3, 2)])
def test_equal_grids_of_a_umv_store_are_aligned(photos, trained, offline_views, cells, status):
    flags = "--mode", "umv", "--grid-size", f"timm:test_resnet={cells}"
    run("extract-features", *offline_views(), *flags, status=3)
    flags = "--captions", trained / "captions.csv", "--out", "amv"
    settings = sets(encoder="amv", epochs=1, region_dropout=0.5)
    said = run("caption-train", *flags, *settings, status=status).stderr
    assert ("not equal grids" in said) == bool(status)


def test_training_leaves_the_callers_random_numbers_alone(truth):
    before = torch.manual_seed(7).get_state()
    run("caption-train", *sets(epochs=1, self_critical_epochs=1, dropout=0.1, sampler="random"))
    assert torch.equal(torch.get_rng_state(), before)


def test_one_view_tells_only_half(truth):
    run("caption-train", *sets(epochs=10, views="a"))
    assert read("run/config.json")["encoder"] == "single"
    found = lines(run("caption-images", "--features", "features").stdout)
    assert all(line["caption"].split()[:2] == truth[line["image"]].split()[:2] for line in found)
    assert accuracy(truth) < 0.8


def test_the_best_epoch_is_kept_and_curves_are_written(truth, monkeypatch):
    monkeypatch.setattr(run_folder, "FEWEST_TO_CHOOSE_BY", 8)
    scores, weights = iter([10.0, 30.0, 20.0]), []

    def validate(self, network, check_stop):
        weights.append({name: value.clone() for name, value in network.state_dict().items()})
        return {"CIDEr": next(scores), "val_loss": 1.0}

    monkeypatch.setattr("caption.training.validation.Validator.__call__", validate)
    run("caption-train", *sets(epochs=3))
    torch.testing.assert_close(load_file("run/model.safetensors"), weights[1], rtol=0, atol=0)
    curves = EventAccumulator("run/tensorboard").Reload()
    assert [point.value for point in curves.Scalars("validation/CIDEr")] == [10, 30, 20]
    assert curves.Scalars("training/loss")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_resumes_mid_epoch_to_the_same_weights(truth, stop):
    flags = sets(epochs=2, batch_size=1, **RANDOM)
    process = start("caption-train", *flags)
    wait_until(Path("run/state.safetensors").exists, process)
    process.send_signal(signal.SIGSTOP)
    assert "Another caption-train" in run("caption-train", *flags, status=2).stderr
    process.send_signal(stop)
    process.send_signal(signal.SIGCONT)
    assert "Traceback" not in process.communicate()[1]
    assert 0 < RunFolder(Path("run")).load_state()[0].step < 80
    assert "Resuming at step" in run("caption-train", *flags).stderr
    run("caption-train", "--out", "unbroken", *flags, *sets(checkpoint_seconds=30))
    assert_same_run("run", "unbroken")


def test_a_crash_after_any_write_of_either_phase_changes_nothing(truth, monkeypatch):
    flags = sets(epochs=2, self_critical_epochs=2, self_critical_rate=1e-3, batch_size=20, **RANDOM)
    flags += sets(sampler="random", word_width="none", word_dropout=0.1)
    run("caption-train", "--out", "unbroken", *flags)
    write, written = run_folder.write_tensors, set()

    def write_then_crash(path, tensors, metadata=None):
        write(path, tensors, metadata)
        history = json.loads(metadata["progress"])["history"] if metadata else ()
        mark = path, len(history), sum(t.double().sum().item() for t in tensors.values())
        if mark not in written:
            written.add(mark)
            raise KeyboardInterrupt

    monkeypatch.setattr(run_folder, "write_tensors", write_then_crash)
    monkeypatch.setattr("caption.training.trainer.write_tensors", write_then_crash)
    while " is in run" not in run("caption-train", *flags, status=None).stderr:
        assert len(written) < 40
    assert len(written) > 12
    assert_same_run("run", "unbroken")


def test_a_finished_run_is_left_alone_and_other_settings_are_refused(truth):
    run("caption-train", *sets(epochs=1))
    before = Path("run/model.safetensors").stat().st_mtime_ns
    assert "finished" in run("caption-train", *sets(epochs=1)).stderr
    assert "finished" in run("caption-train", "--config", "run/config.json").stderr
    assert "epochs is 2, not 1" in run("caption-train", *sets(epochs=2), status=2).stderr
    captions = Path("captions.jsonl")
    captions.write_text(captions.read_text().replace("dog", "wolf"))
    assert "other data" in run("caption-train", *sets(epochs=1), status=2).stderr
    assert Path("run/model.safetensors").stat().st_mtime_ns == before
    run("caption-train", *sets(epochs=2), "--overwrite")
    assert " wolf" in read("run/model.json")["vocabulary"]


def test_a_non_finite_loss_stops_with_the_last_good_state(truth, monkeypatch):
    honest, calls = objectives.CrossEntropy.__call__, iter(range(100))

    def spoiled(self, *arguments):
        outcome = honest(self, *arguments)
        outcome.per_token["loss"] *= 1 if next(calls) < 7 else torch.nan
        return outcome

    with monkeypatch.context() as patch:
        patch.setattr(objectives.CrossEntropy, "__call__", spoiled)
        assert "not finite" in run("caption-train", *sets(epochs=3), status=1).stderr
    progress, tensors = RunFolder(Path("run")).load_state()
    assert progress.step == 5 and all(tensor.isfinite().all() for tensor in tensors.values())
    run("caption-train", *sets(epochs=3))
    run("caption-train", *sets(epochs=3), "--out", "unbroken")
    assert_same_run("run", "unbroken")


def write_glove(path, words):
    path.write_text("".join(f"{word} {n} 0.5 -1\n" for n, word in enumerate(words)))


def test_the_paper_preset_downloads_glove_and_tunes_it_only_in_the_second_phase(
    truth, tmp_path, monkeypatch
):
    words = ["a", "on", "the", "dog", "cat", "horse", "beach", "street", "field"]
    write_glove(tmp_path / "glove.6B.300d.txt", words)
    with zipfile.ZipFile(tmp_path / "glove.6B.zip", "w") as archive:
        archive.write("glove.6B.300d.txt")
    monkeypatch.setenv("MULTIVIEW_CAPTION_MIRROR", tmp_path.as_uri())
    monkeypatch.setenv("MULTIVIEW_CAPTION_CACHE", str(tmp_path / "cache"))
    small = sets(width=16, encoder_blocks=1, decoder_blocks=1, epochs=1)
    for epochs in (0, 1):
        out = f"run{epochs}"
        phases = sets(self_critical_epochs=epochs)
        run("caption-train", "--config", "paper", *small, *phases, "--out", out)
        vocabulary = read(f"{out}/model.json")["vocabulary"]
        assert sorted(vocabulary) == sorted(words)  # GloVe lacks "bird"
        table = load_file(f"{out}/state.safetensors")["model/embedding.weight"]
        glove = torch.tensor([[words.index(word), 0.5, -1] for word in vocabulary])
        assert torch.equal(table[2:], glove) == (epochs == 0)
        assert not table[1].any()


@pytest.mark.parametrize(
    ("sampler", "baseline"), [("random", "greedy"), ("random", "mean"), ("beam", "mean")]
)
def test_self_critical_training_from_a_saved_model_raises_the_reward(truth, sampler, baseline):
    run("caption-train", *sets(epochs=3))
    settings = sets(epochs=0, self_critical_epochs=8, self_critical_rate=1e-3, baseline=baseline)
    run("caption-train", "--init", "run", "--out", "second", *settings, *sets(sampler=sampler))
    initial, first, *_, last = lines(Path("second/metrics.jsonl"))
    assert initial["CIDEr"] == lines(Path("run/metrics.jsonl"))[-1]["CIDEr"]
    assert last["reward"] > first["reward"] + (1 if sampler == "random" else 0.5)


def test_fine_tuning_grows_the_vocabulary(truth, tmp_path, monkeypatch):
    run("caption-train", *sets(epochs=10))
    (tmp_path / "own").mkdir()
    monkeypatch.chdir(tmp_path / "own")
    own = toy_data(Path(), subjects=("dog", "cat", "zebra", "émeu"))
    assert (
        "cannot change"
        in run("caption-train", "--init", "../run", *sets(width=32), status=2).stderr
    )
    run("caption-train", "--init", "../run", *sets(learning_rate=3e-3))
    old = read("../run/model.json")["vocabulary"]
    new = read("run/model.json")["vocabulary"]
    assert new[: len(old)] == old and {" zebra", " émeu", "é"} <= set(new[len(old) :])
    assert accuracy(own) > 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (sets(encoder="amv"), "--mode amv"),
        (sets(encoder="single"), "views=NAME"),
        (sets(views="a,c"), "no view 'c'"),
        (sets(views="a", primary="b"), "not among"),
        (sets(min_count=1000, tokenizer="words"), "min_count=1"),
        (sets(embedding="glove", tokenizer="subwords"), "--set tokenizer=words"),
        (["--config", "huge"], "neither a file nor a preset"),
        (["--features", "nowhere"], "not a feature store"),
        (["--device", "cuda:99"], "no device"),
    ],
)
def test_unusable_requests_are_refused_before_anything_is_written(truth, flags, message):
    assert message in run("caption-train", *flags, status=2).stderr
    assert not Path("run").exists()


def test_captions_of_other_images_show_keys_from_both_sides(truth):
    Path("other.csv").write_text("image,caption\nx.png,a thing\ny.png,another thing\n")
    message = run("caption-train", "--captions", "other.csv", status=2).stderr
    assert "x.png" in message and "000.jpg" in message


def test_a_format_1_run_captions_and_resumes(tmp_path, monkeypatch):
    shutil.copytree(FIXTURE, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    found, expected = (
        lines(run("caption-images", "--features", "features").stdout),
        read("expected.json"),
    )
    assert [line["caption"] for line in found] == [line["caption"] for line in expected]
    assert [line["score"] for line in found] == pytest.approx(
        [line["score"] for line in expected], abs=1e-4
    )
    assert "step 1 of 2 in epoch 30" in run("caption-train", "--config", "run/config.json").stderr
    assert lines(Path("run/metrics.jsonl"))[-1]["epoch"] == 30


def test_a_model_trains_from_a_bottom_up_tsv_and_coco_captions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, rows = {42 + 7 * n: f"a {SUBJECTS[n % 4]}" for n in range(60)}, []
    for number, image in enumerate(truth):
        features = np.eye(8, dtype="<f4")[[number % 4] * 3]
        boxes = np.array([[0, 0, 9, 9]] * 3, "<f4")
        arrays = (base64.b64encode(array.tobytes()).decode() for array in (boxes, features))
        rows.append("\t".join([str(image), "640", "480", "3", *arrays]) + "\n")
    Path("features.tsv").write_text("".join(rows))
    images = [{"id": image, "file_name": f"COCO_val2014_{image:012d}.jpg"} for image in truth]
    notes = [{"id": image, "image_id": image, "caption": text} for image, text in truth.items()]
    Path("captions.json").write_text(json.dumps({"images": images, "annotations": notes}))
    run("feature-store", "import", "features.tsv")
    run("caption-train", *sets(epochs=10))
    run("caption-images", "--features", "features", "--out", "results.json")
    assert {result["image_id"]: result["caption"] for result in read("results.json")} == truth


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_both_phases_train_every_weight_in_low_precision(truth, precision):
    flags = ["--precision", precision, *sets(self_critical_epochs=1, weight_decay=0)]
    run("caption-train", *flags, *sets(epochs=4))
    state = load_file("run/state.safetensors")
    weights = [name.removeprefix("model/") for name in state if name.startswith("model/")]
    assert all(state[f"adam/{name}/exp_avg_sq"].any() for name in weights)
    found = lines(run("caption-images", "--features", "features", "--precision", precision).stdout)
    assert len(found) == len(truth) and all(line["caption"].startswith("a ") for line in found)
