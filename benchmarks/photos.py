"""Photos per second of `caption-images` with each bundled model, beside SmolVLM-256M-Instruct.

The photos are 640×480 JPEGs. The `large` ones are the same scenes at 12 megapixels and about 3 MB,
as a phone's are. Half are to be turned upright. Each of our runs is the whole command in a new
process. Its rate is the one that it reports, which leaves out loading, and its first caption is
timed from the launch. SmolVLM is loaded beforehand, and stops at the end of its first sentence.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from PIL import ExifTags, Image

from benchmarks import smolvlm
from benchmarks.harness import Contender, Rate, Report, batched, benchmark, best_of, rate_of
from benchmarks.precision import available
from benchmarks.scenes import photograph
from multiview_core.errors import JobError
from multiview_core.speed import onednn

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


def caption(images: Path, count: int, model: str, precision: str) -> Run:
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        command = [*COMMAND, str(images), "--model", model, "--log-format", "json"]
        command += ["--precision", precision]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            times = [time.perf_counter() - started for _ in process.stdout or ()]
        log.seek(0)
        said = log.read()
    if process.returncode or len(times) != count:
        raise JobError(f"caption-images gave {len(times)} of {count} captions. {said[-2000:]}")
    events = (json.loads(line) for line in said.splitlines() if line.startswith("{"))
    return Run(next(it["per_second"] for it in events if it.get("event") == "summary"), times[0])


def best_smolvlm(photos: list[Path], sizes: tuple[int, ...]) -> Contender:
    def run(precision: str, size: int) -> int:
        return len(smolvlm.caption(photos[:size], smolvlm.PROMPTS[smolvlm.BEST_PROMPT], precision))

    precisions = [it for it in available() if it != "int8"]
    return best_of(*(it for p in precisions for it in batched(partial(run, p), sizes, p)))


def measure(quick: bool) -> Report:
    model = click.get_current_context().meta["model"]
    count, rounds, sizes = (96, 2, (4,)) if quick else (256, 5, (4, 8, 16))
    fastest = "int8" if "int8" in available() else "bf16" if onednn.has_fast_bf16() else "fp32"
    jobs = {f"{model} {precision}": ("small", model, precision) for precision in available()}
    jobs[f"starter {fastest}"] = "small", "starter", fastest
    jobs["large"] = "large", model, fastest
    runs: dict[str, list[Run]] = {name: [] for name in (*jobs, smolvlm.NAME)}
    with tempfile.TemporaryDirectory() as temporary:
        write_photos(folder := Path(temporary), count)
        megabytes = statistics.mean(path.stat().st_size for path in folder.glob("large/*")) / 1e6
        for each in {model, "starter"}:  # this warms the page cache, and fetches any weights
            caption(folder / "small/0.jpg", 1, each, fastest)
        peer = best_smolvlm(sorted(folder.glob("small/*")), sizes)
        for _ in range(rounds):
            for name, (size, *settings) in jobs.items():
                runs[name].append(caption(folder / size, count, *settings))
            runs[smolvlm.NAME].append(Run(rate_of(peer), 0))

    def rate(name: str, precision: str, settings: str, whose: int) -> Rate:
        turns = [run.per_second for run in runs[name]]
        peak = resource.getrusage(whose).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        spread = min(turns), max(turns)
        return Rate(statistics.median(turns), spread, precision, settings, None, peak)

    rates = {name: rate(name, it[2], it[0], resource.RUSAGE_CHILDREN) for name, it in jobs.items()}
    rates[smolvlm.NAME] = rate(smolvlm.NAME, peer.precision, peer.settings, resource.RUSAGE_SELF)
    best = max(rates[f"{model} {precision}"].per_second for precision in available())
    ratios = {
        "large_vs_small": rates["large"].per_second / rates[f"{model} {fastest}"].per_second,
        f"{model}_vs_smolvlm": best / rates[smolvlm.NAME].per_second,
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
