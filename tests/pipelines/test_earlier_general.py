"""A run that began from a `general` which the package does not hold."""

import shutil
from pathlib import Path

import torch

from caption.saving.saved_model import SavedModel
from caption.training import earlier_general
from pipelines.jobs import training
from tests.pipelines.training_runs import after_step, assert_same_run, terminate
from tests.support import run, sets

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_it_resumes_as_if_it_had_never_stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "run-v1", tmp_path / "work"))
    monkeypatch.setattr(training, "short_name", lambda _: "general")
    earlier, later = FIXTURES / "model-v2", FIXTURES / "model-v3"
    run("caption-train", "--init", earlier, "--out", "whole", *sets(epochs=2))
    with after_step(1, terminate):
        run("caption-train", "--init", earlier, "--out", "cut", *sets(epochs=2), status=None)

    resume = "caption-train", "--init", later, "--out", "cut", *sets(epochs=2)
    run(*resume, status=2)
    fingerprint = SavedModel.load(earlier, torch.device("cpu")).fingerprint()
    monkeypatch.setattr(earlier_general, "FINGERPRINT", fingerprint)
    assert "Resuming at step 1" in run(*resume).stderr
    assert_same_run("whole", "cut")
