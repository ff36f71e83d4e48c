"""How close each precision keeps the features of real weights to those of stock fp32 layers.

Every precision describes the regions that fp32 found. It stops if one's cosine is below 0.99. A
blank region, whose feature is under a hundredth of the median length, is reported apart.
"""

import json
import time
from pathlib import Path

import click
import numpy as np
import torch

from extract.extraction.extractor import Extractor, Task
from extract.images.decode import Decoded, decode_file
from extract.images.listing import list_images
from extract.store.record import Regions
from extract.views.base import Picture, View, ViewRequest
from extract.views.registry import load_view
from multiview_core.errors import JobError
from multiview_core.speed import onednn
from multiview_core.speed.hardware import CPU, DTYPES, Hardware
from multiview_core.weights.search import WeightsSearch
from pipelines.commands import options
from pipelines.commands.base import Command

LEAST_COSINE = 0.99


def available() -> list[str]:
    return ["fp32", *["bf16"] * onednn.has_bf16(), *["int8"] * onednn.has_int8()]


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    pair = (torch.tensor(features, dtype=torch.float64) for features in (first, second))
    return torch.cosine_similarity(*pair).numpy()


@torch.inference_mode()
def stock_regions(view: View, photo: Decoded) -> Regions:
    return view.find([Picture(photo.pixels[view.resize], photo.height, photo.width)])[0]


def compare(request: ViewRequest, paths: list[Path], limit: int) -> dict[str, dict[str, float]]:
    name, view, images = request.name, load_view(request), list_images(paths)[:limit]
    photos = [decode_file(image.path, [view.resize]) for image in images]
    expected = [stock_regions(view, photo) for photo in photos]
    work = [
        (Task(image, [name], None if regions.grid else regions.boxes), photo)
        for image, regions, photo in zip(images, expected, photos, strict=True)
    ]
    exact, figures = np.concatenate([regions.features for regions in expected]), {}
    lengths = np.linalg.norm(exact, axis=1)
    blank = lengths < np.median(lengths) / 100
    for precision in available():
        hardware = Hardware(CPU, DTYPES[precision])
        if view.precision(hardware) != hardware.dtype:
            continue
        ours = Extractor({name: load_view(request)}, {}, hardware, 1)
        list(ours.run_decoded(work[:1]))
        started = time.perf_counter()
        found = [records[name].regions.features for records in ours.run_decoded(work)]
        rate = len(work) / (time.perf_counter() - started)
        close = cosines(np.concatenate(found), exact)
        figures[f"{name} {precision}"] = {
            "least": close[~blank].min(),
            "blank_regions": int(blank.sum()),
            "least_with_blanks": close.min(),
            "first_percentile": np.quantile(close, 0.01),
            "mean": close.mean(),
            "per_second": rate,
        }
    return figures


@click.command(cls=Command, help=__doc__)
@click.argument("images", nargs=-1, required=True, type=options.PATH)
@click.option("--backbones", default="dinov2-s,r50,detr-r50", callback=options.comma_separated)
@options.pairs("--weights", "weights", "NAME=PATH", options.PATH, "A view's checkpoint.")
@click.option("--limit", type=options.POSITIVE, default=50, show_default=True, help="Photos.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(
    images: list[Path], backbones: list[str], weights: dict[str, Path], limit: int, as_json: bool
) -> None:
    figures = {}
    for name in backbones:
        request = ViewRequest(name, WeightsSearch(name, weights.get(name)), CPU)
        figures |= compare(request, list(images), limit)
    if as_json:
        click.echo(json.dumps(figures, indent=1))
    else:
        for name, row in figures.items():
            click.echo(f"{name:16} " + "  ".join(f"{key} {cell:.5g}" for key, cell in row.items()))
    if far := [name for name, row in figures.items() if not row["least"] >= LEAST_COSINE]:
        raise JobError(f"A region's cosine is below {LEAST_COSINE} in: {', '.join(far)}.")


if __name__ == "__main__":
    main()
