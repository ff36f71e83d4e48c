"""Data, comparisons and faults that the tests of `caption-train` share."""

import errno
import json
import os
import signal
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PosixPath
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file

from caption.training.optimization import Optimization
from caption.training.run_folder import RunFolder
from multiview_core.files import atomic as files
from tests.support import lines, sets, toy_data

# 71 training images, so that the last of an epoch's 6 batches has one. No clipping, which would
# hide a gradient of the wrong size.
BOTH_PHASES = sets(
    epochs=2,
    self_critical_epochs=1,
    batch_size=14,
    width=16,
    word_width=16,
    max_length=8,
    max_regions=4,
    learning_rate=2e-3,
    self_critical_rate=1e-3,
    max_gradient_norm="none",
    region_dropout=0.4,
    average_epochs=1,
    sampler="random",
    tune_embedding="self_critical",
)
ROUNDING = 1e-3


def uneven_data(folder):
    """Images differ in their number of captions and words. Validation takes two batches."""
    rows = [
        {
            "image": key,
            "caption": caption + " at noon" * ((number + extra) % 4),
            "split": "train" if number < 71 else "val",
        }
        for number, (key, caption) in enumerate(toy_data(folder, count=110).items())
        for extra in range(1 + number % 3)
    ]
    (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def saved_step(folder):
    return RunFolder(Path(folder)).load_state()[0].step


@contextmanager
def after_step(number, action):
    """Call `action` once this process has taken that many steps."""
    honest, steps = Optimization.step, count(1)

    def step(*arguments):
        honest(*arguments)
        if next(steps) == number:
            action()

    with patch.object(Optimization, "step", step):
        yield


def assert_same_run(first, second, tolerance=0):
    """`tolerance` is a share of each tensor's largest value."""
    for name in ("model.safetensors", "state.safetensors"):
        ours, theirs = (load_file(Path(folder, name)) for folder in (first, second))
        assert ours.keys() == theirs.keys()
        for key, expected in theirs.items():
            # A bias of attention's keys has no gradient but rounding, which Adam magnifies.
            if not (tolerance and key.endswith("key_value.bias")):
                limit = tolerance * (expected.abs().max().item() + 1e-4)
                torch.testing.assert_close(ours[key], expected, rtol=0, atol=limit, msg=key)
    ours, theirs = (lines(Path(folder, "metrics.jsonl")) for folder in (first, second))
    for found, expected in zip(ours, theirs, strict=True):
        assert found.pop("phase") == expected.pop("phase")
        expected["seconds"] = found["seconds"]
        assert found == pytest.approx(expected, rel=tolerance, abs=0)


def terminate():
    signal.raise_signal(signal.SIGTERM)


@contextmanager
def disk_full_for(name, number):
    """The disk fills up halfway through that write of the file `name`."""
    honest, writes = files.partial_path, count(1)

    class Cramped(PosixPath):
        def write_bytes(self, content):
            super().write_bytes(content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def partial_path(path):
        full = path.name == name and next(writes) >= number
        return Cramped(honest(path)) if full else honest(path)

    with patch.object(files, "partial_path", partial_path):
        yield
