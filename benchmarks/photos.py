"""The rate of `caption-images` on 12-megapixel JPEGs and on small ones, and its start-up time.

The large files are about 3 MB, as a phone's are, and half of them are to be turned upright. The
small ones are the same scenes at 640×480. Each run is the whole command in a new process. Its rate
is the one that it reports, which leaves out loading. Its first caption is timed from the launch.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
from PIL import ExifTags, Image

from benchmarks.harness import Rate, Report, benchmark
from benchmarks.scenes import photograph
from multiview_core.errors import JobError
from multiview_core.speed.hardware import Hardware

SIZES = {"small": (640, 480), "large": (4032, 3024)}
SCENES = 4
COMMAND = (sys.executable, "-c", "from pipelines.commands.caption_images import main; main()")


class Run(NamedTuple):
    per_second: float
    first_caption_seconds: float


def write_photos(folder: Path, count: int) -> None:
    for seed in range(SCENES):
        scene, exif = photograph(*SIZES["large"], seed), Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if seed % 2 else 1
        for name, size in SIZES.items():
            (folder / name).mkdir(exist_ok=True)
            scene.resize(size).save(first := folder / name / f"{seed}.jpg", quality=92, exif=exif)
            for number in range(seed + SCENES, count, SCENES):
                os.link(first, folder / name / f"{number}.jpg")


def caption(images: Path, count: int, model: str) -> Run:
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        command = [*COMMAND, str(images), "--model", model, "--log-format", "json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            times = [time.perf_counter() - started for _ in process.stdout or ()]
        log.seek(0)
        said = log.read()
    if process.returncode or len(times) != count:
        raise JobError(f"caption-images gave {len(times)} of {count} captions. {said[-2000:]}")
    events = (json.loads(line) for line in said.splitlines() if line.startswith("{"))
    return Run(next(it["per_second"] for it in events if it.get("event") == "summary"), times[0])


def measure(quick: bool) -> Report:
    model = click.get_current_context().meta["model"]
    count, rounds = (128, 3) if quick else (512, 5)
    runs: dict[str, list[Run]] = {name: [] for name in SIZES}
    with tempfile.TemporaryDirectory() as name:
        write_photos(folder := Path(name), count)
        megabytes = statistics.mean(path.stat().st_size for path in folder.glob("large/*")) / 1e6
        caption(folder / "small/0.jpg", 1, model)  # warms the page cache, and fetches any weights
        for _ in range(rounds):
            for size in SIZES:
                runs[size].append(caption(folder / size, count, model))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # of the largest of all runs
    peak_megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    precision = str(Hardware.choose(None, None).dtype).removeprefix("torch.")
    rates, figures = {}, {"large_file_megabytes": megabytes}
    for size, (width, height) in SIZES.items():
        rate, first = map(statistics.median, zip(*runs[size], strict=True))
        rates[size] = Rate(rate, precision, f"{width}×{height}", None, peak_megabytes)
        figures[f"first_caption_seconds_{size}"] = first
    ratios = {"large_vs_small": rates["large"].per_second / rates["small"].per_second}
    return Report(rates, ratios, figures)


main = click.option(
    "--model",
    default="starter",
    show_default=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(model=value),
)(benchmark(measure))

if __name__ == "__main__":
    main()
