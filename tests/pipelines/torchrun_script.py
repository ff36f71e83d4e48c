"""What each of two processes does for `test_torchrun.py`. They start once, since that is slow."""

import json
import os
import runpy
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import torch

from caption.training.objectives import CrossEntropy
from caption.training.run_folder import RunFolder
from caption.training.validation import Validator
from tests.pipelines.training_runs import BOTH_PHASES, after_step, disk_full_for, terminate
from tests.support import run, sets

RANK = int(os.environ["RANK"])
outcomes = {}


def train(out, *flags, on=None, fault=None):
    """Only the process of rank `on` meets the fault. Only the first can see the run's folder."""
    with fault if on == RANK else nullcontext():
        where = ["--device", "cpu", "--out", f"elsewhere/{out}" if RANK else out]
        result = run("caption-train", *where, *BOTH_PHASES, *flags, status=None)
    outcomes[out] = {"status": result.exit_code, "log": result.stderr}


def not_finite(self, *arguments, honest=CrossEntropy.__call__):
    outcome = honest(self, *arguments)
    outcome.per_token["loss"] *= torch.nan
    return outcome


def terminated(self, *arguments, honest=Validator.__call__):
    terminate()
    return honest(self, *arguments)


def cut_shards():
    for shard in Path("copy").rglob("*.mdb"):
        os.truncate(shard, 100)


if __name__ == "__main__":
    train("two")
    train("accumulated", *sets(accumulation=3, checkpoint_seconds=0))
    train("begun-by-one")
    train("tuned", "--init", "one", *sets(epochs=1, self_critical_epochs=0))
    train("fp16", "--precision", "fp16", *sets(accumulation=2))
    train("stopped", on=1, fault=after_step(14, terminate))
    train("stopped-validating", on=1, fault=patch.object(Validator, "__call__", terminated))
    train("not-finite", on=1, fault=patch.object(CrossEntropy, "__call__", not_finite))
    train("full", *sets(checkpoint_seconds=0), on=0, fault=disk_full_for("state.safetensors", 3))
    train("locked", on=0, fault=RunFolder(Path("locked")).held())
    train("unlike", *sets(seed=RANK))
    train("no-store", "--features", "nowhere" if RANK else "features")
    if RANK:
        shutil.copytree("features", "copy")
    own_store = ["--features", "copy" if RANK else "features"]
    train("damaged", *own_store, on=1, fault=after_step(1, cut_shards))
    Path(f"outcomes-{RANK}.json").write_text(json.dumps(outcomes))
    sys.argv[1:] = ["--out", "endless", "--device", "cpu", *BOTH_PHASES, *sets(epochs=10_000)]
    runpy.run_module("pipelines.commands.caption_train", run_name="__main__")
