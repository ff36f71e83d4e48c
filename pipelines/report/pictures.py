"""The page's pictures, as data URLs: thumbnails, attention maps and learning curves."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

MAP_SIDE = 128
"""A map with more regions than this is averaged down, since its size grows as their square."""

_GREY, _BLUE, _ORANGE = "#858b96", "#3b82f6", "#ea7a14"  # legible on light and on dark
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"], _GREY),
    **dict.fromkeys(["xtick.color", "ytick.color"], _GREY),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "axes.grid": True,
    "grid.alpha": 0.2,
    "svg.hashsalt": "report",  # the same run gives the same bytes
}
_CHARTS = {
    "Loss per token": {"training": "loss", "validation": "val_loss"},
    "Validation CIDEr": {"validation": "CIDEr"},
    "Self-critical reward": {"training": "reward"},
}


def thumbnail(pixels: np.ndarray, quality: int = 82) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality, optimize=True)
    return _url("jpeg", file)


def heat_map(weights: np.ndarray) -> str:
    """Draw a pixel per weight, from dark for none to bright for the largest."""
    size = min(weights.shape[1], MAP_SIDE), min(weights.shape[0], MAP_SIDE)
    values = np.asarray(Image.fromarray(weights).resize(size, Image.Resampling.BOX))
    image = Image.fromarray(np.rint(values / values.max() * 63).astype(np.uint8))
    colours = matplotlib.colormaps["magma"](np.linspace(0, 1, 64), bytes=True)
    image.putpalette(colours[:, :3].tobytes())
    file = io.BytesIO()
    image.save(file, "PNG")
    return _url("png", file)


def learning_curves(history: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Draw a chart for each measure that the lines of `metrics.jsonl` hold, by title."""
    charts = {}
    for title, measures in _CHARTS.items():
        series = {label: points(history, name) for label, name in measures.items()}
        if any(series.values()):
            charts[title] = _chart(series, history)
    return charts


def points(history: Sequence[Mapping[str, Any]], name: str) -> list[tuple[int, float]]:
    """Return a measure by epoch, less the self-critical `loss`, which has another meaning."""
    lines = (line for line in history if name != "loss" or line["phase"] != "self_critical")
    return [(int(line["epoch"]), float(line[name])) for line in lines if name in line]


def _chart(
    series: Mapping[str, Sequence[tuple[int, float]]], history: Sequence[Mapping[str, Any]]
) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.6, 2.6), layout="constrained")
        axes = figure.subplots()
        for label, found in series.items():
            if found:
                colour = _BLUE if label == "training" else _ORANGE
                axes.plot(*zip(*found, strict=True), ".-", color=colour, label=label)
        if second := [line["epoch"] for line in history if line["phase"] == "self_critical"]:
            span = second[0] - 0.5, second[-1] + 0.5
            axes.axvspan(*span, color=_GREY, alpha=0.15, linewidth=0, label="self-critical")
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
        file = io.BytesIO()
        figure.savefig(file, format="svg", transparent=True, metadata={"Date": None})
    return _url("svg+xml", file)


def _url(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
