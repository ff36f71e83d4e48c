"""The paper's claim that several views beat one, tested on COCO. Each step resumes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.coco.general import FAST, Recipe
from benchmarks.quality.table import COMPARED, markdown
from caption.metrics import measure
from caption.metrics.statistics import Difference, Statistic
from caption.text.scoring import tokenize
from pipelines import caption_images, extract_features, train

SIGLIP, DINO, DETR = "siglip2", "dinov2-s", "detr-r50"
DETECTIONS: dict[str, Any] = {"image_sizes": {DETR: "224x224"}, "max_boxes": 36}
# dinov2-s gets the 7×7 cells of siglip2, so that the two are aligned in the UMV store too.
VIEWS: dict[str, dict[str, Any]] = {SIGLIP: {}, DINO: {"grid_sizes": {DINO: 7}}, DETR: DETECTIONS}

ROWS: dict[str, tuple[Sequence[str], str, int]] = {
    DINO: ([DINO], "single", 2),
    DETR: ([DETR], "single", 2),
    "amv-pair": ([DETR, DINO], "amv", 2),
    "umv-pair": ([DINO, DETR], "umv", 2),
    SIGLIP: ([SIGLIP], "single", 1),
    "amv-siglip2": ([SIGLIP, DINO], "amv", 1),
    "umv-siglip2": ([SIGLIP, DINO, DETR], "umv", 1),
}
"""Each row's views with the primary first, its encoder, and its number of seeds."""
SETTINGS = {
    "epochs": 3,
    "self_critical_epochs": 0,
    "min_count": 3,
    "batch_size": 32,
    "learning_rate": 2e-3,
}
"""What every row changes in `small`. No row has settings of its own."""


def table(recipe: Recipe) -> str:
    """Return each row's scores on `test`, and what it gains on the best of its views alone."""
    rows, pooled = [], {}
    for row, (views, _, seeds) in ROWS.items():
        each = [_measure(recipe, row, seed) for seed in range(seeds)]
        pooled[row] = {
            name: Statistic(sum(it[name].counts for it in each), each[0][name].formula)
            for name in COMPARED
        }
        gains = ["" for _ in COMPARED]
        if len(views) > 1:
            best = max((pooled[view] for view in views), key=lambda it: it["CIDEr"].score)
            gains = [str(Difference.between(pooled[row][it], best[it])) for it in COMPARED]
        seeded = ", ".join(f"{it['CIDEr'].score:.1f}" for it in each)
        rows.append([row, *(it.score for it in pooled[row].values()), seeded, *gains])
    gained = [f"Gain in {name}" for name in COMPARED]
    return markdown(["test", *COMPARED, "CIDEr of each seed", *gained], rows)


def _measure(recipe: Recipe, row: str, seed: int) -> dict[str, Statistic]:
    lines = map(json.loads, _test_captions(recipe, row, seed).read_text().splitlines())
    written = {line["image"]: tokenize(line["caption"]) for line in lines}
    photos = recipe.split("test")
    references = [list(map(tokenize, it["captions"])) for it in photos]
    return measure([written[it["image"]] for it in photos], references, COMPARED)


def _test_captions(recipe: Recipe, row: str, seed: int) -> Path:
    views, encoder, _ = ROWS[row]
    features, model = _features(recipe, views, encoder), recipe.work / "runs" / f"{row}.{seed}"
    inputs = {"views": ",".join(views), "primary": views[0], "encoder": encoder, "seed": seed}
    captions = recipe.training_file(model.name, recipe.split("train"))
    train(features, captions, model, config="small", settings=SETTINGS | inputs)
    out = recipe.work / "results" / f"{model.name}.test.jsonl"
    caption_images(out=out, model=model, features=features, captions=recipe.captions, split="test")
    return out


def _features(recipe: Recipe, views: Sequence[str], encoder: str) -> Path:
    if encoder == "amv" and views[0] == DETR:  # the other views pool their features in its boxes
        out = recipe.work / "features-amv"
        extract_features(recipe.photos, out, backbones=views, mode="amv", **DETECTIONS, **FAST)
        return out
    out = recipe.work / "features"
    for view in views:
        extract_features(recipe.photos, out, backbones=[view], mode="umv", **VIEWS[view], **FAST)
    return out
