import json
import os
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from multiview_core.errors import InputError
from multiview_core.speed.hardware import choose_device
from pipelines.jobs.training import _own_device
from tests.pipelines.training_runs import (
    BOTH_PHASES,
    ROUNDING,
    after_step,
    assert_same_run,
    saved_step,
    terminate,
    uneven_data,
)
from tests.support import lines, run, sets, wait_until


@contextmanager
def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--standalone", "--local-addr", "127.0.0.1", *map(str, arguments)]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    own = {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(
        command, env=os.environ | own, stderr=subprocess.PIPE, text=True
    ) as agent:
        try:
            yield agent
        finally:
            agent.terminate()


def train(out, *flags, status=0):
    arguments = ["--out", out, "--device", "cpu", *BOTH_PHASES, *flags]
    return run("caption-train", *arguments, status=status).stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the run `one`, of a single process, and those of `torchrun_script.py`."""
    folder = tmp_path_factory.mktemp("torchrun")
    with chdir(folder):
        uneven_data(folder)
        train("one")
        with after_step(8, terminate):
            train("begun-by-one", status=1)
        with torchrun("-m", "tests.pipelines.torchrun_script") as agent:
            wait_until(Path("endless/state.safetensors").exists, agent)
            agent.terminate()
            Path("torchrun.log").write_text(agent.communicate(timeout=600)[1])
    return folder


@pytest.fixture
def outcomes(folder, monkeypatch):
    monkeypatch.chdir(folder)
    ranks = [json.loads(Path(f"outcomes-{rank}.json").read_text()) for rank in (0, 1)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


@pytest.mark.parametrize("name", ["two", "accumulated", "begun-by-one"])
def test_two_processes_match_one_in_both_phases(outcomes, name):
    first, second = outcomes[name]
    assert (first["status"], second["status"]) == (0, 0), first["log"]
    assert "in 2 processes" in first["log"] and second["log"] == ""
    assert ("Resuming at step 2 of 6 in epoch 2" in first["log"]) == (name == "begun-by-one")
    assert not Path("elsewhere").exists()
    assert_same_run(name, "one", ROUNDING)


def test_two_processes_measure_the_gain_of_fine_tuning(outcomes):
    assert [rank["status"] for rank in outcomes["tuned"]] == [0, 0]
    before, after = (
        max(line["CIDEr"] for line in lines(Path(name, "metrics.jsonl")))
        for name in ("one", "tuned")
    )
    gain = json.loads(Path("tuned/gain.json").read_text())
    assert gain["difference"] == pytest.approx(after - before, abs=1)


def test_accumulation_matches_none(outcomes):
    train("passes", *sets(accumulation=4))
    assert_same_run("passes", "one", ROUNDING)


def test_two_processes_train_every_weight_in_fp16(outcomes):
    assert [rank["status"] for rank in outcomes["fp16"]] == [0, 0]
    state = load_file("fp16/state.safetensors")
    assert all(value.any() for name, value in state.items() if name.endswith("exp_avg_sq"))
    half, full = (lines(Path(name, "metrics.jsonl"))[1]["val_loss"] for name in ("fp16", "one"))
    assert half == pytest.approx(full, rel=0.1)


@pytest.mark.parametrize(
    ("name", "status", "message", "steps"),
    [
        ("stopped", 1, "Stopped", [14]),
        ("stopped-validating", 1, "Stopped", [6]),
        ("full", 1, "No space left", [2]),
        ("damaged", 2, "is damaged", range(1, 7)),
        ("not-finite", 1, "not finite", None),
        ("locked", 2, "Another caption-train", None),
        ("unlike", 2, "differ in: seed", None),
        ("no-store", 2, "not a feature store", None),
    ],
)
def test_what_stops_one_process_stops_both_and_one_can_resume(
    outcomes, name, status, message, steps
):
    for rank in outcomes[name]:
        assert rank["status"] == status and message in rank["log"]
    if steps is None:
        assert not Path(name, "state.safetensors").exists()
        return
    assert saved_step(name) in steps
    assert "Resuming" in train(name)
    assert_same_run(name, "one", ROUNDING)


def test_sigterm_to_torchrun_saves_the_step(outcomes):
    log = Path("torchrun.log").read_text()
    assert f"Saved step {saved_step('endless')}." in log and log.count("Error: Stopped") == 2


@pytest.mark.parametrize(
    ("name", "gpus", "expected"),
    [
        (None, 2, torch.device("cuda:1")),
        ("cuda", 4, torch.device("cuda:1")),
        ("cpu", 2, torch.device("cpu")),
        (None, 1, "--nproc-per-node 1"),
        ("cuda:0", 2, "cannot share"),
        ("cuda", 0, "no device"),
    ],
)
def test_each_process_takes_its_own_gpu(monkeypatch, name, gpus, expected):
    for variable, value in {"LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2, "WORLD_SIZE": 4}.items():
        monkeypatch.setenv(variable, str(value))
    current = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            choose_device(_own_device(name))
    else:
        assert choose_device(_own_device(name)) == expected
        assert current == [expected] * (expected.type == "cuda")
