import json
import shutil
import subprocess
import sys
import time
from statistics import fmean

import pytest
import torch
from click.testing import CliRunner

pytest.importorskip("detectron2")

from extract.detectors.training.folder import DetectorFolder
from pipelines.commands.detector_train import main
from tests.extract.detectors.training.drawings import draw_set, train_arguments


@pytest.fixture
def drawn(tmp_path):
    draw_set(tmp_path, 4)
    return tmp_path


def train(folder, *flags, out="out", steps=2, **settings):
    arguments = train_arguments(folder, folder / out, SOLVER__MAX_ITER=steps, **settings)
    return CliRunner().invoke(main, [*arguments, *map(str, flags)], catch_exceptions=False)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.slow
def test_it_learns_drawn_shapes_and_their_attributes(tmp_path):
    draw_set(tmp_path, 81)
    result = train(tmp_path, steps=200)
    assert result.exit_code == 0, result.stderr
    first, *steps, last = lines(tmp_path / "out/metrics.jsonl")
    losses = [line["loss_attribute"] for line in steps]
    assert fmean(losses[-5:]) < 0.25 * fmean(losses[:5])
    assert first["AP50"] < 10 and last["AP50"] > 40
    scores = {name: last[name] for name in ("AP", "AP50", "AP75")}
    assert json.loads(result.stdout) == {**scores, "photos": 5, "scored_on": "held-out"}
    assert not (tmp_path / "out/checkpoint.pt").exists()


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_model(drawn):
    settings = {"SOLVER__CHECKPOINT_PERIOD": 4, "SOLVER__IMS_PER_BATCH": 2}
    arguments = train_arguments(drawn, drawn / "out", SOLVER__MAX_ITER=24, **settings)
    code = (
        f"import torch; torch.set_num_threads({torch.get_num_threads()});"
        "from pipelines.commands.detector_train import main; main()"
    )
    with subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=subprocess.PIPE) as job:
        while not (drawn / "out/checkpoint.pt").exists() and job.poll() is None:
            time.sleep(0.005)
        job.kill()
        noise = job.stderr.read().decode()
    assert "Traceback" not in noise and "site-packages" not in noise

    damaged = shutil.copytree(drawn / "out", drawn / "damaged") / "checkpoint.pt"
    damaged.write_bytes(damaged.read_bytes()[:1000])
    refused = train(drawn, out="damaged", steps=24, **settings)
    assert refused.exit_code == 2 and "checkpoint.pt is damaged" in refused.stderr

    assert "Resuming from step" in train(drawn, steps=24, **settings).stderr
    train(drawn, out="unbroken", steps=24, **settings)
    for name in ("model.safetensors", "metrics.jsonl"):
        assert (drawn / "out" / name).read_bytes() == (drawn / "unbroken" / name).read_bytes()


def test_a_finished_run_is_kept_unless_it_is_overwritten(drawn):
    first = train(drawn)
    weights = drawn / "out/model.safetensors"
    before = weights.read_bytes()
    again = train(drawn, TEST__EVAL_PERIOD=1)
    assert "already finished" in again.stderr and again.stdout == first.stdout

    refused = train(drawn, steps=3)
    assert refused.exit_code == 2 and "SOLVER.MAX_ITER was 2 and is now 3" in refused.stderr
    assert train(drawn, "--overwrite", "--backbone", "r101").exit_code == 2
    content = json.loads((drawn / "instances.json").read_text())
    content["annotations"][0]["bbox"][0] += 1
    (drawn / "instances.json").write_text(json.dumps(content))
    assert "annotations was" in train(drawn).stderr
    assert weights.read_bytes() == before

    assert train(drawn, "--overwrite", "--preset", "c4", steps=3).exit_code == 0
    assert weights.read_bytes() != before


def test_unreadable_photos_are_listed_and_caption_splits_left_out(drawn):
    drawn = drawn / "five"
    draw_set(drawn, 5)
    (drawn / "images/0.png").write_bytes(b"")
    rows = [f"{n}.png,a shape,{split}" for n, split in enumerate(["train", "train", "val", "test"])]
    (drawn / "captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    result = train(drawn, "--leave-out", drawn / "captions.csv")
    assert result.exit_code == 3 and json.loads(result.stdout)["photos"] == 1
    assert [line["image"] for line in lines(drawn / "out/skipped.jsonl")] == ["0.png"]

    (drawn / "captions.csv").write_text("image,caption\n1.png,a shape")
    assert "no image in a val or test" in train(drawn, "--leave-out", drawn / "captions.csv").stderr


def test_divergence_is_an_error_and_leaves_no_model(drawn):
    result = train(drawn, steps=20, SOLVER__BASE_LR=1e12)
    assert result.exit_code == 1 and "diverged" in result.stderr
    assert not (drawn / "out/detector.json").exists()


def test_a_busy_folder_and_another_jobs_model_are_refused(drawn):
    with DetectorFolder(drawn / "out").held():
        assert "Another detector-train" in train(drawn).stderr
    (drawn / "out/model.safetensors").write_text("a captioner")
    assert "--overwrite" in train(drawn).stderr
    assert (drawn / "out/model.safetensors").read_text() == "a captioner"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set SOLVER.MAX_ITERS=3", "Did you mean SOLVER.MAX_ITER?"),
        ("--set SOLVER.MAX_ITER", "KEY=VALUE"),
        ("--set SOLVER.MAX_ITER=many", "takes a value such as"),
        ("--set SOLVER.MAX_ITER=0", "above 0"),
        ("--set MODEL.MASK_ON=True", "cannot change MODEL.MASK_ON"),
        ("--set MODEL.RESNETS.DEPTH=51", "cannot build"),
        ("--set MODEL.ROI_HEADS.NAME=CascadeROIHeads", "CascadeROIHeads"),
        ("--set SOLVER.AMP.ENABLED=True", "CUDA"),
        ("--backbone r18 --preset c4", "no C4 head"),
        ("--device cuda:99", "no device cuda:99"),
        ("--gpus 99", "CUDA devices"),
        ("--device tpu", "cpu, cuda"),
    ],
)
def test_wrong_usage_is_explained(drawn, flags, message):
    result = train(drawn, *flags.split())
    assert result.exit_code == 2 and message in result.stderr
    assert not (drawn / "out/training.json").exists()


def test_help_imports_no_torch():
    code = "import sys, pipelines.commands.detector_train; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
