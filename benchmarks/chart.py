"""Draw CIDEr against photos a second, for docs/speed.md.

REPORTS are the JSON of `benchmarks.photos`, and the `scores.json` of `benchmarks.coco`.
"""

from pathlib import Path
from typing import Any

import click
from matplotlib.figure import Figure

from multiview_core.files.text import read_json
from pipelines.commands import options
from pipelines.commands.base import Command


@click.command(cls=Command, help=__doc__)
@click.argument("reports", nargs=-1, required=True, type=options.PATH)
@click.option("--out", type=options.PATH, required=True)
def main(reports: tuple[Path, ...], out: Path) -> None:
    found: dict[str, Any] = {key: it for path in reports for key, it in read_json(path).items()}
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for system, scores in found["scores"].items():
        if rates := [it for name, it in found["rates"].items() if name.split()[0] == system]:
            rate = max(rates, key=lambda it: it["per_second"])
            point = rate["per_second"], scores["CIDEr"]
            axes.plot(*point, "o", markersize=8)
            label = f"{system}, {rate['precision']}"
            axes.annotate(label, point, xytext=(0, 9), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlim=(0.12, 60), ylim=(0, 150))
    axes.set_xticks(ticks := [0.3, 1, 3, 10, 30], list(map(str, ticks)))
    axes.set(xlabel="Photos a second, at the fastest precision", ylabel="CIDEr on COCO photos")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
