"""Commands in child processes that start at once, and comparisons of what jobs wrote."""

import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest

from extract.store.store import FeatureStore

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "tests.jobs",
        "extract.views.timm_backbone",
        "extract.extraction.filling",
        "caption.training.run",
        "pipelines.jobs.captioning",
    ]
)


def _run_command(folder, command, arguments, prepare):
    from importlib import import_module

    os.chdir(folder)
    os.environ["OMP_NUM_THREADS"] = "1"
    import_module("torch").set_num_threads(1)
    os.dup2(os.open(f"{os.getpid()}.log", os.O_WRONLY | os.O_CREAT), 2)
    if prepare:
        prepare()
    import_module(f"pipelines.commands.{command.replace('-', '_')}").main(arguments)


class Job:
    """Forked from a process that has imported torch, so that a kill lands in the work itself."""

    def __init__(self, command, *arguments, prepare=None):
        self._folder = Path.cwd()
        self.process = _CONTEXT.Process(
            target=_run_command, args=(self._folder, command, list(map(str, arguments)), prepare)
        )
        self.process.start()

    @property
    def log(self):
        return (self._folder / f"{self.process.pid}.log").read_text()

    def finish(self, status=0):
        self.process.join(600)
        assert self.process.exitcode == status, self.log
        return self.log


def assert_same_features(first, second):
    first, second = FeatureStore(first), FeatureStore(second)
    keys = first.keys()
    assert keys == second.keys() and first.views == second.views
    for key in keys:
        for view in first.views:
            ours, theirs = first.read(key, view).regions, second.read(key, view).regions
            assert np.array_equal(ours.boxes, theirs.boxes)
            np.testing.assert_allclose(ours.features, theirs.features, rtol=2e-3, atol=1e-4)


def assert_each_record_once(path):
    store = FeatureStore(path)
    assert {len(store.table(view).columns) for view in store.views} == {len(store.keys())}


def assert_same_captions(found, expected):
    """Compare rows in any order. A timer cuts a job's batches, so scores differ by rounding."""
    found, expected = (sorted(it, key=lambda line: line["image"]) for it in (found, expected))
    assert expected and len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert {**ours, "score": 0} == {**theirs, "score": 0}
        assert float(ours["score"]) == pytest.approx(float(theirs["score"]), abs=1e-3)
