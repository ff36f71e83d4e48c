"""Peak private memory of a cross-entropy epoch of `caption-train`, on stores of 200 MB and 2 GB.

Private memory is the process's unique set size, read ten times a second. Linux only.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from pipelines.commands.base import Command

REGIONS, WIDTH, WORDS = 100, 2048, 1000  # the paper's features


def write_data(folder: Path, megabytes: int) -> None:
    generator = np.random.default_rng(0)
    regions = Regions(generator.random((REGIONS, WIDTH), np.float32)).rounded()
    store = FeatureStore.create(folder / "features", "umv", "random")
    store.add_view(ViewInfo("random", Recipe(imported=True, width=WIDTH)))
    with StoreWriter(store) as writer, (folder / "captions.tsv").open("w") as captions:
        captions.write("image\tcaption\n")
        for number in range(megabytes * 10**6 // regions.features.nbytes):
            writer.add({"random": Record(f"{number}.jpg", regions)})
            for length in generator.integers(8, 16, 5):
                words = " ".join(f"w{word}" for word in generator.integers(WORDS, size=length))
                captions.write(f"{number}.jpg\t{words}\n")


def peak_private_megabytes(folder: Path, preset: str) -> float:
    program = "from pipelines.commands.caption_train import main; main()"
    command = [sys.executable, "-c", program, "--config", preset, "--set", "epochs=1"]
    command += ["--set", "self_critical_epochs=0"]
    process, peak = subprocess.Popen(command, cwd=folder), 0
    while process.poll() is None:
        try:
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        except OSError:  # it has just ended
            continue
        peak = max(peak, sum(int(it.split()[1]) for it in lines if it.startswith("Private_")))
        time.sleep(0.1)
    if process.returncode:
        raise click.ClickException("Training failed.")
    return peak * 1024 / 1e6


@click.command(cls=Command, help=__doc__)
@click.option("--config", default="small", show_default=True)
def main(config: str) -> None:
    peaks = {}
    for megabytes in (200, 2000):
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder), megabytes)
            peaks[megabytes] = peak_private_megabytes(Path(folder), config)
    click.echo(json.dumps({"peak_megabytes": peaks, "ratio": peaks[2000] / peaks[200]}))


if __name__ == "__main__":
    main()
