"""Faults that must neither lose work nor leave the user stuck."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from caption.inference.writer import CaptionWriter
from caption.training.gradients import Gradients
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.files import atomic
from multiview_core.jobs.run_folder import BaseRunFolder
from tests.jobs import Job
from tests.pipelines.training_runs import after_step, assert_same_run, terminate
from tests.support import lines, run, sets, toy_data

SHORT = sets(epochs=2, width=16, word_width=16)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_data(tmp_path, count=24)


def test_a_failed_overwrite_keeps_the_good_model_and_a_stopped_one_goes_on():
    run("caption-train", *SHORT)
    good = Path("run/model.safetensors").read_bytes()
    run("caption-train", *SHORT, *sets(learning_rate=1e30), "--overwrite", status=1)
    assert Path("run/model.safetensors").read_bytes() == good

    command = "caption-train", *SHORT, *sets(seed=1)
    with after_step(4, terminate):
        run(*command, "--overwrite", status=1)
    assert Path("run/model.safetensors").read_bytes() == good
    assert "Resuming" in run(*command, "--overwrite").stderr
    run(*command, "--out", "whole")
    assert_same_run("run", "whole")
    assert "Resuming" not in run(*command, "--overwrite").stderr
    assert [path.name for path in Path("run").glob(".*") if path.name != ".lock"] == []


def test_a_kill_while_a_run_is_replaced_loses_neither(monkeypatch):
    run("caption-train", *SHORT)
    run("caption-train", *SHORT, *sets(seed=1), "--out", "whole")
    honest = BaseRunFolder._delete_outputs

    def killed(folder):
        honest(folder)
        if folder.path == Path("run"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(BaseRunFolder, "_delete_outputs", killed)
        run("caption-train", *SHORT, *sets(seed=1), "--overwrite", status=1)
    assert "finished" in run("caption-train", *SHORT, *sets(seed=1)).stderr
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    "command",
    [
        "caption-images --features features --beam 100000000",
        "caption-images --features features --max-length 100000000",
        "caption-images --features features --sample --n-best 100000000",
        "caption-images --features features --workers 100000",
        "caption-images --features features --shard 1/999999999",
        "caption-train --out new --set encoder_blocks=10000000",
        "caption-train --out new --set width=65536",
        "caption-train --out new --set seed=99999999999999999999999",
        "caption-train --out new --set samples=100000000",
        "caption-train --out new --config ric-tiny --set reader_width=100000000",
        "caption-train --out new --config huge.json",
    ],
)
def test_an_absurd_value_is_refused_at_a_stated_limit(command, trained):
    with Path("huge.json").open("wb") as file:
        file.truncate(1 << 30)
    Path("run").symlink_to(trained / "run")
    assert "limit" in run(*command.split(), status=2).stderr


def test_a_cpu_that_runs_out_of_memory_goes_on_with_less(monkeypatch):
    def cramped(honest, size, most):
        def call(*arguments):
            if size(*arguments) > most:
                torch.empty(1 << 60, dtype=torch.uint8)
            return honest(*arguments)

        return call

    forward = cramped(Gradients._forward, lambda _, batch, __: len(batch.microbatch.images), 4)
    monkeypatch.setattr(Gradients, "_forward", forward)
    assert "accumulation=2" in run("caption-train", *SHORT).stderr
    search = cramped(CaptionWriter._search, lambda *arguments: len(arguments[-1]), 2)
    monkeypatch.setattr(CaptionWriter, "_search", search)
    assert len(lines(run("caption-images", "--features", "features").stdout)) == 24
    monkeypatch.setattr(FeatureStore, "keys", cramped(None, lambda *_: 1, 0))
    assert "Out of memory" in run("caption-train", "--out", "other", status=1).stderr


def hang_up_after_three():
    honest, added = StoreWriter.add, []

    def add(writer, records):
        honest(writer, records)
        added.append(records)
        if len(added) == 3:
            signal.raise_signal(signal.SIGHUP)

    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    StoreWriter.add = add


def test_a_hang_up_keeps_the_open_shard(trained):
    flags = trained / "images", "--backbones", "pixels", "--out", "store"
    Job("extract-features", *flags, prepare=hang_up_after_three).finish(1)
    assert len(FeatureStore("store").keys()) == 3


@pytest.mark.parametrize("closed", ["pipe", "descriptor"])
def test_a_closed_stderr_ends_no_job(closed):
    reader, writer = os.pipe()
    os.close(reader)
    program = "from pipelines.commands.feature_store import main; main()"
    flags = "export", "features", "--format", "npz", "--views", "a", "--out", "out"
    command = sys.executable, "-c", program, *flags
    close = (lambda: os.close(2)) if closed == "descriptor" else None
    assert subprocess.run(command, stderr=writer, preexec_fn=close).returncode == 0
    os.close(writer)
    assert len(list(Path("out").glob("*.npz"))) == 24


def test_a_dead_writers_partial_file_is_removed():
    left = Path(atomic.partial_path(Path("x")).name.replace(f"-{os.getpid()}-", "-99999999-"))
    left.touch()
    atomic.write_bytes(Path("out.csv"), b"")
    assert not left.exists()


def test_a_second_export_to_one_tsv_is_refused_and_an_overwrite_replaces_it():
    command = "feature-store", "export", "features", "--format", "tsv", "--out"
    with atomic.exclusive(Path(".a.tsv.lock"), ""):
        assert "Another export" in run(*command, "a.tsv", "--views", "b", status=2).stderr
    for name, view in (("a.tsv", "a"), ("b.tsv", "b"), ("a.tsv", "b")):
        run(*command, name, "--views", view, "--overwrite")
    assert Path("a.tsv").read_bytes() == Path("b.tsv").read_bytes()


def test_a_lone_matrix_of_embeddings_is_refused():
    np.save("embeddings.npy", np.ones((20, 8), np.float32))
    said = run("feature-store", "import", "embeddings.npy", "--out", "store", status=2).stderr
    assert "one matrix of 20 rows" in said and not Path("store/store.json").exists()


def test_the_report_counts_tied_word_vectors_once(trained):
    data = "--features", trained / "features", "--captions", trained / "captions.csv"
    run("caption-train", *data, *sets(epochs=1, word_width="none"))
    run(
        "caption-report", trained / "images/scene-000.png", "--features", data[1], "--out", "r.html"
    )
    tensors = load_file("run/model.safetensors")
    count = sum(it.numel() for name, it in tensors.items() if name != "embedding.weight")
    assert f"{count:,}" in Path("r.html").read_text()
