"""Photos per second of `caption-images` with each bundled model, beside SmolVLM-256M-Instruct.

The photos are 640×480 JPEGs. The `large` ones are the same scenes at 12 megapixels and about 3 MB,
as a phone's are. Half are to be turned upright. Each of our runs is the whole command in a new
process. Its rate is the one that it reports, which leaves out loading, and its first caption is
timed from the launch. SmolVLM is loaded beforehand, and stops at the end of its first sentence.

`one_photo_vs_import` is the CPU time of a whole command for one photo on one thread, over that of
importing torch. `job_vs_view` is a job's rate over that of the model's first view alone.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import click
from PIL import ExifTags, Image

from benchmarks import smolvlm, views
from benchmarks.harness import (
    Contender,
    Rate,
    Report,
    batched,
    benchmark,
    best_of,
    peak_megabytes,
    rate_of,
)
from benchmarks.precision import available
from benchmarks.scenes import photograph
from caption.saving.saved_model import ModelSpec
from extract.views.recipes import rebuild_view
from multiview_core.errors import JobError
from multiview_core.speed import onednn
from multiview_core.speed.hardware import CPU
from pipelines.models.locating import find_models

SIZES = {"small": (640, 480), "large": (4032, 3024)}
SCENES = 4
ONE_PHOTO = Path(__file__).parents[1] / "docs" / "cat.jpg"
COMMAND = (sys.executable, "-c", "from pipelines.commands.caption_images import main; main()")


class Run(NamedTuple):
    per_second: float
    first_caption_seconds: float
    peak_megabytes: float


def write_photos(folder: Path, count: int) -> None:
    for seed in range(SCENES):
        scene, exif = photograph(*SIZES["large"], seed), Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if seed % 2 else 1
        for name, size in SIZES.items():
            (folder / name).mkdir(exist_ok=True)
            scene.resize(size).save(first := folder / name / f"{seed}.jpg", quality=92, exif=exif)
            for number in range(seed + SCENES, count, SCENES):
                os.link(first, folder / name / f"{number}.jpg")


def caption(images: Path, count: int, model: str, precision: str) -> Run:
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        command = [*COMMAND, str(images), "--model", model, "--log-format", "json"]
        command += ["--precision", precision]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            times, peak = [], 0.0
            for _ in process.stdout or ():
                times.append(time.perf_counter() - started)
                peak = max(peak, peak_megabytes(process.pid))
        log.seek(0)
        said = log.read()
    if process.returncode or len(times) != count:
        raise JobError(f"caption-images gave {len(times)} of {count} captions. {said[-2000:]}")
    events = (json.loads(line) for line in said.splitlines() if line.startswith("{"))
    summary = next(event for event in events if event.get("event") == "summary")
    return Run(summary["per_second"], times[0], peak)


def cpu_seconds(*command: str | Path) -> float:
    """Run a command on one thread, and count the CPU time of its own processes too."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=variables, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def one_photo_vs_import(model: str) -> float:
    job = cpu_seconds(*COMMAND, ONE_PHOTO, "--model", model)
    return job / cpu_seconds(sys.executable, "-c", "import torch")


def view_alone(model: str, precision: str) -> Contender:
    info = ModelSpec.read(find_models(model)[0]).inputs.views[0]
    view = rebuild_view(info, None, CPU)
    tower = views.ours(view, views.scenes(view), precision)
    return best_of(*batched(lambda size: len(views.all_photos(tower, size)), (4, 8), precision))


def best_smolvlm(photos: list[Path], sizes: tuple[int, ...]) -> Contender:
    def run(precision: str, size: int) -> int:
        return len(smolvlm.caption(photos[:size], smolvlm.PROMPTS[smolvlm.BEST_PROMPT], precision))

    floats = [name for name in available() if name != "int8"]
    return best_of(*chain(*(batched(partial(run, name), sizes, name) for name in floats)))


def measure(quick: bool) -> Report:
    model = click.get_current_context().meta["model"]
    count, rounds, sizes = (96, 2, (4,)) if quick else (256, 5, (4, 8, 16))
    fastest = "int8" if "int8" in available() else "bf16" if onednn.has_fast_bf16() else "fp32"
    jobs = {f"{model} {precision}": ("small", model, precision) for precision in available()}
    jobs[f"starter {fastest}"] = "small", "starter", fastest
    jobs["large"] = "large", model, fastest
    runs: dict[str, list[Run]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        write_photos(folder := Path(temporary), count)
        megabytes = statistics.mean(path.stat().st_size for path in folder.glob("large/*")) / 1e6
        for each in {model, "starter"}:  # this warms the page cache, and fetches any weights
            caption(folder / "small/0.jpg", 1, each, fastest)
        peers = {
            smolvlm.NAME: best_smolvlm(sorted(folder.glob("small/*")), sizes),
            "view alone": view_alone(model, fastest),
        }
        for _ in range(rounds):
            for name, (size, *settings) in jobs.items():
                runs[name].append(caption(folder / size, count, *settings))
            for name, peer in peers.items():
                runs[name].append(Run(rate_of(peer), 0, peak_megabytes()))

    def rate(name: str, precision: str, settings: str) -> Rate:
        turns = [run.per_second for run in runs[name]]
        peak = max(run.peak_megabytes for run in runs[name])
        spread = min(turns), max(turns)
        return Rate(statistics.median(turns), spread, precision, settings, None, peak)

    rates = {name: rate(name, precision, size) for name, (size, _, precision) in jobs.items()}
    for name, peer in peers.items():
        rates[name] = rate(name, peer.precision, peer.settings)
    best = max(rates[f"{model} {precision}"].per_second for precision in available())
    ratios = {
        "large_vs_small": rates["large"].per_second / rates[f"{model} {fastest}"].per_second,
        f"{model}_vs_smolvlm": best / rates[smolvlm.NAME].per_second,
        "job_vs_view": rates[f"{model} {fastest}"].per_second / rates["view alone"].per_second,
        "one_photo_vs_import": statistics.median(one_photo_vs_import(model) for _ in range(rounds)),
    }
    figures = {"large_file_megabytes": megabytes}
    for size, name in {"small": f"{model} {fastest}", "large": "large"}.items():
        waits = (run.first_caption_seconds for run in runs[name])
        figures[f"first_caption_seconds_{size}"] = statistics.median(waits)
    return Report(rates, ratios, figures)


main = click.option(
    "--model",
    default="general",
    show_default=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(model=value),
)(benchmark(measure))

if __name__ == "__main__":
    main()
