"""How jobs grow: `caption-images` on 2,000 and on 20,000 photos, its stop on SIGTERM, and opening
a store of a million records.

The model is about the lightest there is, so that no backbone hides what the job itself costs.
Memory is the proportional set size of the job with its decoders, read ten times a second. Linux.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
from PIL import Image

from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from pipelines import extract_features, train
from pipelines.commands.base import Command
from pipelines.commands.demo import draw_scenes, write_captions

PHOTOS, RECORDS = (2_000, 20_000), 1_000_000


def train_light_model(folder: Path) -> None:
    write_captions(folder / "captions.csv", draw_scenes(folder / "scenes", 48))
    features = folder / "features"
    extract_features(folder / "scenes", features, backbones=["r18"], image_sizes={"r18": 32})
    train(features, folder / "captions.csv", folder / "run", settings={"epochs": 10})


def write_photos(folder: Path, count: int) -> None:
    scenes = [Image.open(path).convert("RGB") for path in sorted((folder / "scenes").iterdir())]
    for number in range(count):
        path = folder / str(count) / f"{number // 1000:03d}" / f"{number:09d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        scenes[number % len(scenes)].save(path)


def start(folder: Path, count: int, out: str) -> subprocess.Popen[bytes]:
    program = "from pipelines.commands.caption_images import main; main()"
    return subprocess.Popen([sys.executable, "-c", program, str(count), "--out", out], cwd=folder)


def megabytes(pid: int) -> float:
    """Of a process and its descendants."""
    with suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for path in lists for child in path.read_text().split()]
        return own * 1024 / 1e6 + sum(map(megabytes, children))
    return 0


def caption(folder: Path, count: int) -> dict[str, float]:
    started, peak = time.monotonic(), 0.0
    job = start(folder, count, f"{count}.jsonl")
    while job.poll() is None:
        peak = max(peak, megabytes(job.pid))
        time.sleep(0.1)
    seconds, results = time.monotonic() - started, folder / f"{count}.jsonl"
    if job.returncode or len(results.read_bytes().splitlines()) != count:
        raise click.ClickException("Captioning failed.")
    return {"seconds": seconds, "megabytes": peak, "bytes_a_line": results.stat().st_size / count}


def seconds_to_stop(folder: Path) -> float:
    out = folder / "stopped.jsonl"
    job = start(folder, PHOTOS[-1], out.name)
    while job.poll() is None and not (out.exists() and out.stat().st_size):
        time.sleep(0.05)
    started = time.monotonic()
    job.terminate()
    if job.wait() != 1 or not out.read_bytes().endswith(b"\n"):
        raise click.ClickException("The job did not stop cleanly.")
    return time.monotonic() - started


def seconds_to_open(path: Path) -> float:
    """For a new process to list the keys, with its start."""
    store = FeatureStore.create(path, "umv", "small")
    store.add_view(ViewInfo("small", Recipe(imported=True, width=8)))
    regions = Regions(np.ones((1, 8), np.float32)).rounded()
    with StoreWriter(store) as writer:
        for number in range(RECORDS):
            writer.add({"small": Record(f"{number // 10_000:05d}.tar/{number:09d}.jpg", regions)})
    program = "import sys, pipelines; print(len(pipelines.FeatureStore(sys.argv[1]).keys()))"
    started = time.monotonic()
    if int(subprocess.check_output([sys.executable, "-c", program, path])) != RECORDS:
        raise click.ClickException("The store lost records.")
    return time.monotonic() - started


@click.command(cls=Command, help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        train_light_model(folder := Path(name))
        for count in PHOTOS:
            write_photos(folder, count)
        stop = seconds_to_stop(folder)  # first, so that it warms the file cache for both
        small, large = runs = [caption(folder, count) for count in PHOTOS]
        figures = {
            "photos": dict(zip(PHOTOS, runs, strict=True)),
            "ratios": {name: large[name] / small[name] for name in ("seconds", "megabytes")},
            "seconds_to_stop": stop,
            "seconds_to_open": seconds_to_open(folder / "million"),
        }
    click.echo(json.dumps(figures))


if __name__ == "__main__":
    main()
