"""Extraction and captioning on a real small disk, and with decoders that are killed.

Damaged shards are in `test_extract_features.py`, and training in `test_training_faults.py`.
"""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from extract.images import pool
from extract.store.store import FeatureStore
from pipelines.commands.demo import draw_scenes
from tests.jobs import assert_same_captions, assert_same_features
from tests.support import lines, run, toy_data


@pytest.fixture
def disk(photos):
    """Mounts `disk/`, and gives a function that changes the mount's options."""

    def mount(options):
        return subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)

    (path := Path("disk").absolute()).mkdir()
    try:
        mount("size=4k")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the right to mount a tmpfs")
    yield lambda options: mount(f"remount,{options}")
    subprocess.run(["umount", "--lazy", path], check=True)


def test_extraction_survives_a_full_and_then_a_read_only_disk(disk, offline_views, trained):
    flags = [*offline_views(), "--out", "disk/features", "--shard-size", 4]
    disk("size=400k")
    assert "Free some space" in run("extract-features", *flags, status=1).stderr
    done = len(FeatureStore("disk/features").keys())
    assert 0 < done < 40
    disk("size=20m,ro")
    assert "can be written to" in run("extract-features", *flags, status=1).stderr
    disk("rw")
    assert f"Extracted {40 - done} " in run("extract-features", *flags, status=3).stderr
    assert_same_features("disk/features", trained / "features")
    # The other view is pooled again where its shard fitted and the primary's did not.
    assert len(FeatureStore("disk/features").table("r18").columns) == 40
    run("feature-store", "verify", "disk/features")


@pytest.mark.parametrize("kilobytes", range(4, 44, 4))
def test_a_store_reports_a_full_disk_wherever_it_fills(disk, kilobytes):
    disk(f"size={kilobytes}k")
    with pytest.raises(OSError) as failure:
        toy_data(Path("disk"), widths={"a": 512})
    assert failure.value.errno == errno.ENOSPC


@pytest.mark.slow
def test_captioning_survives_a_full_and_then_a_read_only_disk(disk):
    draw_scenes(Path("images/more"), 60)
    out = Path("disk/out.jsonl")
    disk("size=12k")
    assert f"{out}: No space left" in run("caption-images", "--out", out, status=1).stderr
    done = out.read_text().count("\n")
    assert 0 < done < 100
    disk("size=1m,ro")
    assert "read-only" in run("caption-images", "--out", out, status=2).stderr
    disk("rw")
    assert f"{done} were done" in run("caption-images", "--out", out, status=3).stderr
    assert_same_captions(lines(out), lines(run("caption-images", status=3).stdout))


def test_decoders_that_are_killed_cost_no_photo(photos, offline_views, trained, monkeypatch):
    honest, kills = pool._Worker.decode, []

    def decode(worker, path, resizes):
        if path.endswith("7.png") and path not in kills:
            kills.append(path)
            os.kill(worker.process.pid, signal.SIGKILL)
        return honest(worker, path, resizes)

    monkeypatch.setattr(pool._Worker, "decode", decode)
    run("extract-features", *offline_views(), status=3)
    assert len(kills) == 4
    assert_same_features("features", trained / "features")


def test_captioning_a_damaged_store_names_the_shard_and_keeps_its_output(photos, trained):
    shutil.copytree(trained / "features", "features")
    flags = "--features", "features", "--out", "out.jsonl"
    run("caption-images", *flags)
    before, shard = Path("out.jsonl").read_bytes(), min(Path("features").rglob("*.mdb"))
    shard.write_bytes(shard.read_bytes()[:9000])
    assert shard.name in run("caption-images", *flags, "--overwrite", status=2).stderr
    assert Path("out.jsonl").read_bytes() == before
