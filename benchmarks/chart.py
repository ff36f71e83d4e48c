"""Draw the ratios in the speed benchmarks' JSON files, for docs/speed.md."""

from pathlib import Path

import click
from matplotlib.figure import Figure

from multiview_core.files.text import read_json
from pipelines.commands import options
from pipelines.commands.base import Command


@click.command(cls=Command, help=__doc__)
@click.argument("reports", nargs=-1, required=True, type=options.PATH)
@click.option("--out", type=options.PATH, required=True)
def main(reports: tuple[Path, ...], out: Path) -> None:
    ratios = {
        f"{path.stem}: {name.replace('_', ' ')}": ratio
        for path in reports
        for name, ratio in read_json(path)["ratios"].items()
    }
    figure = Figure((7.5, 0.32 * len(ratios) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if ratio >= 1 else "#c9622b" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [it - 1 for it in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.3g}×" for ratio in ratios.values()], padding=3)
    axes.set(xscale="log", xlim=(min(1, *ratios.values()) / 1.8, max(ratios.values()) * 1.8))
    axes.set_xticks([1, 2, 5, 10, 20], ["1×", "2×", "5×", "10×", "20×"])
    axes.set_xlabel("Our rate over the peer's")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
