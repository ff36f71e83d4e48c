"""Two trainers on one folder are in `test_caption_train.py`, with the kills."""

import os
import shutil
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

from caption.training.curves import Curves
from tests.pipelines.training_runs import (
    after_step,
    assert_same_run,
    disk_full_for,
    saved_step,
    terminate,
)
from tests.support import run, sets, toy_data

FLAGS = sets(epochs=2, batch_size=5, width=16, max_length=6, dropout=0.1, region_dropout=0.3)


def train(*flags, status=0):
    return run("caption-train", *FLAGS, *flags, status=status).stderr


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("unbroken")):
        toy_data(folder)
        train()
    return folder / "run"


@pytest.fixture(autouse=True)
def workplace():
    # Unlike tmp_path, any user can reach it.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path().chmod(0o755)
        toy_data(Path())
        yield


@pytest.mark.parametrize(
    ("name", "number"),
    [("config.json", 1), ("model.safetensors", 1), ("state.safetensors", 2), ("metrics.jsonl", 2)],
)
def test_a_full_disk_is_named_and_the_run_resumes(unbroken, name, number):
    with disk_full_for(name, number):
        assert f"{name}: No space left on device. Free some space" in train(status=1)
    assert not list(Path("run").glob("*.partial"))
    assert ("Resuming" in train()) == (name == "state.safetensors")
    assert_same_run("run", unbroken)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_curves_on_a_full_disk_raise_where_they_are_written():
    curves = Curves(Path("curves"), 0)
    (path,) = Path("curves").iterdir()
    path.unlink()
    path.symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left on device: 'curves/events"):
        curves.add("training", {"loss": 1.0}, 1)


@contextmanager
def read_only(folder):
    modes = {path: path.stat().st_mode for path in [folder, *folder.rglob("*")]}
    for path in modes:
        path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root ignores permissions
    try:
        yield
    finally:
        os.seteuid(user)
        for path, mode in modes.items():
            path.chmod(mode)


@pytest.mark.parametrize("out", ["run", "run/new"])
def test_a_read_only_output_is_refused_before_training(unbroken, out):
    with after_step(3, terminate):
        train(status=1)
    with read_only(Path("run")):
        log = train("--out", out, status=1)
    assert "Permission denied. Check its permissions" in log and "Training on" not in log
    assert "Resuming at step 3" in train()
    assert_same_run("run", unbroken)


def cut(shard):
    os.truncate(shard, shard.stat().st_size // 2)


def alter(shard):
    shard.write_bytes(shard.read_bytes().replace(b".jpg", b".png"))


def delete_with_index(shard):
    shard.unlink()
    shard.with_suffix(".index").unlink()
    (shard.parents[2] / "inventory" / shard.parent.name / f"{shard.stem}.entry").unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut, "cut short"),
        (alter, "is damaged"),
        (Path.unlink, "it is missing"),
        (delete_with_index, "were deleted"),
    ],
)
@pytest.mark.parametrize("step", [2, 8])  # the first epoch has 8, so validation meets the second
def test_a_shard_damaged_in_training_costs_no_step(unbroken, damage, message, step):
    shutil.copytree("features", "sound")
    (shard,) = Path("features/views/b").glob("*.mdb")
    with after_step(step, lambda: damage(shard)):
        log = train(status=2)
    assert message in log and "extraction or import again" in log
    assert step <= saved_step("run") <= 8
    assert "Resuming" in train("--features", "sound")
    assert_same_run("run", unbroken)
