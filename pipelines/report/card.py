"""All that the page shows of one photo. A *layer* is one set of boxes, with the views that read it.

The first layer is the primary's, which words attend to, as they do to any added view's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from caption.inference.explaining import Explanation
from caption.models.inputs import ModelInputs
from extract.store.manifest import ViewInfo
from extract.store.record import Record
from pipelines.report import pictures

START, END = "[start]", "[end]"
WEIGHT_UNITS = 10_000
"""The page holds a word's weights as whole numbers that sum to about this."""


@dataclass(frozen=True)
class Region:
    box: Sequence[float] | None
    """x1, y1, x2, y2 as fractions of the photo. None for the summary, and where it is unknown."""
    label: str


@dataclass(frozen=True)
class Layer:
    views: str
    regions: Sequence[Region]
    is_grid: bool
    """A grid's cells are the same on every photo, so they are drawn only on request."""


@dataclass(frozen=True)
class Axis:
    """A map's rows or columns: a layer's regions, or else words."""

    layer: int | None = None
    words: Sequence[str] = ()


@dataclass(frozen=True)
class MapRow:
    kind: str
    title: str
    rows: Axis
    columns: Axis
    blocks: Sequence[tuple[int, str, float]]
    """Each block's number from 1, its picture and its largest weight."""


@dataclass(frozen=True)
class Card:
    key: str
    picture: str
    shape: tuple[int, ...]
    """The picture's height and width."""
    pieces: Sequence[str]
    """The caption by word, each with the space before it, if any."""
    score: float
    layers: Sequence[Layer]
    maps: Sequence[MapRow]
    weights: Mapping[str, Mapping[int, Sequence[Sequence[int]]]]
    """The words' attention [steps, keys], by a layer's number or `names`, and by block from 1."""
    names: Sequence[str]
    pointers: Mapping[int, int]
    """As in `Explanation`."""
    windows: Sequence[tuple[str, str]]
    """Each word with the corners of its window, as SVG's points in fractions of the photo."""


def make_card(
    key: str,
    pixels: np.ndarray,
    inputs: ModelInputs,
    records: Mapping[str, Record],
    explanation: Explanation,
) -> Card:
    written = [word.strip() for word in explanation.words] + [END] * explanation.finished
    maps, views = explanation.maps, inputs.views
    added = [number for number in range(len(views)) if f"added:{number}" in maps]
    shared = len(views) - len(added) if inputs.box_source else 1  # the views of the first layer
    groups = [views[:shared], *((view,) for view in views[shared:])]
    layers = [max(0, number - shared + 1) for number in range(len(views))]
    attended = {"guided": "0", "names": "names"} | {f"added:{n}": str(layers[n]) for n in added}
    axes = _axes(inputs.names, layers, written, explanation.names)
    windows = () if explanation.windows is None else explanation.windows
    return Card(
        key,
        pictures.thumbnail(pixels),
        pixels.shape[:2],
        explanation.words,
        explanation.score,
        [_layer(inputs, group, records) for group in groups],
        [
            MapRow(kind, *axes.get(kind, (kind, Axis(), Axis())), _drawn(maps[kind]))
            for kind in maps
        ],
        {target: _in_units(maps[kind]) for kind, target in attended.items() if kind in maps},
        explanation.names,
        explanation.pointers,
        [
            (word, " ".join(f"{value:.3f}" for value in corners))
            for word, corners in zip(written, windows, strict=False)
        ],
    )


def _layer(inputs: ModelInputs, views: Sequence[ViewInfo], records: Mapping[str, Record]) -> Layer:
    record, source = records[views[0].name], inputs.source_of(views[0])
    regions = [Region(None, "whole image")] if inputs.config.image_summary else []
    boxes = inputs.regions(views[0], record)[1][len(regions) :].clip(0, 1).tolist()
    if record.regions.boxes is None or record.image_size is None:
        boxes = [None] * len(boxes)
    found = records.get(source.name, record).regions
    for number, box in enumerate(boxes):
        named = (found.attributes, source.attribute_names), (found.labels, source.class_names)
        parts = [
            names[indices[number]]
            for indices, names in named
            if indices is not None and 0 <= indices[number] < len(names)
        ]
        regions.append(Region(box, " ".join(parts)))
    return Layer(" + ".join(view.name for view in views), regions, bool(inputs.grid(views[0])))


def _axes(
    views: Sequence[str], layers: Sequence[int], written: Sequence[str], names: Sequence[str]
) -> dict[str, tuple[str, Axis, Axis]]:
    """Return the title, rows and columns of each kind of map, given each view's layer."""
    primary, steps, read = Axis(layer=0), Axis(words=written), Axis(words=[START, *written[:-1]])
    axes = {
        "regions": ("Encoder self-attention: regions to regions", primary, primary),
        "words": ("Decoder self-attention: words written to words read", steps, read),
        "guided": ("Decoder guided attention: words to regions", steps, primary),
        "names": ("Decoder guided attention: words to names", steps, Axis(words=names)),
    }
    for number, (view, layer) in enumerate(zip(views, layers, strict=True)):
        title = f"Encoder guided attention: regions of {views[0]} to those of {view}"
        axes[f"view:{number}"] = title, primary, Axis(layer)
        axes[f"added:{number}"] = f"Decoder guided attention: words to {view}", steps, Axis(layer)
    return axes


def _drawn(blocks: Mapping[int, np.ndarray]) -> list[tuple[int, str, float]]:
    return [
        (block + 1, pictures.heat_map(weights), float(weights.max()))
        for block, weights in sorted(blocks.items())
    ]


def _in_units(blocks: Mapping[int, np.ndarray]) -> dict[int, list[list[int]]]:
    return {
        block + 1: np.rint(weights * WEIGHT_UNITS).astype(int).tolist()
        for block, weights in blocks.items()
    }
