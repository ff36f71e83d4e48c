"""Kills at seeded random moments. `pytest tests/pipelines/test_kills.py --kills 50` is the long
form."""

import csv
import math
import random
import signal
import time
from itertools import count
from pathlib import Path

import pytest

from pipelines.commands.demo import draw_scenes
from tests.jobs import Job, assert_each_record_once, assert_same_captions, assert_same_features
from tests.pipelines.training_runs import assert_same_run
from tests.support import lines, run, sets, toy_data

KILLS_PER_TRIAL = 3


@pytest.fixture
def trials(request):
    """Yields an unbroken job's output and a much-killed one's, until the kills are used up."""

    def trials(command, *flags, names=("{}",), status=0):
        kills, generator = math.ceil(request.config.getoption("kills") / 3), random.Random(command)
        Job(command, "--help").finish()  # the fork server's own start is no part of a job
        for trial in count():
            name = names[trial % len(names)]
            whole, out = Path(name.format("whole")), Path(name.format(trial))
            if not whole.exists():
                started = time.monotonic()
                Job(command, *flags, "--out", whole).finish(status)
                seconds = time.monotonic() - started
            for _ in range(min(kills, KILLS_PER_TRIAL)):
                job = Job(command, *flags, "--out", out)
                job.process.join(generator.uniform(0.05, 0.9) * seconds)
                if not job.process.is_alive():
                    job.finish(status)
                    break
                (job.process.terminate if generator.random() < 0.25 else job.process.kill)()
                job.process.join()
                kills -= job.process.exitcode in (1, -signal.SIGKILL, -signal.SIGTERM)
                assert "Traceback" not in job.log
            Job(command, *flags, "--out", out).finish(status)
            yield whole, out
            if not kills:
                return

    return trials


@pytest.mark.slow
def test_extraction(photos, offline_views, trials):
    draw_scenes(Path("images/more"), 60)
    for whole, out in trials("extract-features", *offline_views(), "--shard-size", 3, status=3):
        assert_same_features(out, whole)
        assert_each_record_once(out)
        assert lines(out / "skipped.jsonl") == lines(whole / "skipped.jsonl")
        assert not list(out.rglob("*.partial"))
        run("feature-store", "verify", out)


@pytest.mark.slow
def test_captioning(photos, trials):
    def read(path):
        text = path.read_text().splitlines()
        return lines(path) if path.suffix == ".jsonl" else list(csv.DictReader(text))

    draw_scenes(Path("images/more"), 120)
    for whole, out in trials("caption-images", names=("{}.jsonl", "{}.csv"), status=3):
        assert_same_captions(read(out), read(whole))
        assert len(read(out)) == 160 and len(lines(Path(f"{out}.skipped.jsonl"))) == 2


@pytest.mark.slow
def test_training(tmp_path, monkeypatch, trials):
    monkeypatch.chdir(tmp_path)
    toy_data(tmp_path)
    flags = sets(epochs=5, self_critical_epochs=3, checkpoint_seconds=0, width=16, max_length=6)
    flags += sets(dropout=0.1, region_dropout=0.3, average_epochs=1, sampler="random")
    for whole, out in trials("caption-train", *flags):
        assert_same_run(out, whole)
