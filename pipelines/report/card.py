"""All that the page shows of one photo. A *layer* is one set of boxes, with the views that read it.

The first layer is the primary's, which is the one that words attend to.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from caption.inference.explaining import Explanation
from caption.models.inputs import ModelInputs
from extract.store.manifest import ViewInfo
from extract.store.record import Record
from pipelines.report import pictures
from pipelines.report.references import Comparison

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
    comparison: Comparison | None
    layers: Sequence[Layer]
    maps: Sequence[MapRow]
    weights: Mapping[int, Sequence[Sequence[int]]]
    """[steps, regions] for each block of guided attention, numbered from 1."""
    windows: Sequence[tuple[str, str]]
    """Each word with the corners of its window, as SVG's points in fractions of the photo."""


def make_card(
    key: str,
    pixels: np.ndarray,
    inputs: ModelInputs,
    records: Mapping[str, Record],
    explanation: Explanation,
    comparison: Comparison | None,
) -> Card:
    written = [word.strip() for word in explanation.words] + [END] * explanation.finished
    groups = [inputs.views] if inputs.box_source else [(view,) for view in inputs.views]
    windows = () if explanation.windows is None else explanation.windows
    return Card(
        key,
        pictures.thumbnail(pixels),
        pixels.shape[:2],
        explanation.words,
        explanation.score,
        comparison,
        [_layer(inputs, views, records) for views in groups],
        [_map_row(kind, blocks, inputs, written) for kind, blocks in explanation.maps.items()],
        {
            block + 1: np.rint(weights * WEIGHT_UNITS).astype(int).tolist()
            for block, weights in explanation.maps.get("guided", {}).items()
        },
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


def _map_row(
    kind: str, blocks: Mapping[int, np.ndarray], inputs: ModelInputs, written: Sequence[str]
) -> MapRow:
    primary, steps = Axis(layer=0), Axis(words=written)
    known = {
        "regions": ("Encoder self-attention: regions to regions", primary, primary),
        "words": (
            "Decoder self-attention: words written to words read",
            steps,
            Axis(words=[START, *written[:-1]]),
        ),
        "guided": ("Decoder guided attention: words to regions", steps, primary),
    }
    for number, name in enumerate(inputs.names):
        title = f"Encoder guided attention: regions of {inputs.names[0]} to those of {name}"
        known[f"view:{number}"] = title, primary, Axis(layer=0 if inputs.box_source else number)
    drawn = [(n + 1, pictures.heat_map(it), float(it.max())) for n, it in sorted(blocks.items())]
    return MapRow(kind, *known.get(kind, (kind, Axis(), Axis())), drawn)
