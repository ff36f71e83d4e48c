"""Scoring as a function: what `caption-eval` calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from caption.data import CaptionFiles
from caption.data.results import read_results
from caption.metrics import MATCH, choose
from caption.metrics.evaluation import Evaluator, Results
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths


def evaluate(
    results: PathName | Results,
    captions: PathName | Sequence[PathName] | None = None,
    *,
    split: str | None = None,
    metrics: Sequence[str] | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    images: PathName | Sequence[PathName] | None = None,
    features: PathName | None = None,
    precision: str | None = None,
    device: str | None = None,
) -> dict[str, float]:
    """Score every result, or those in `split`, times 100 as papers print them.

    `results` is a file or folder, or captions by key or COCO id. Those without references are
    left out with a warning, and so is METEOR if there is no Java and `metrics` is not given.
    The metric `match` needs no `captions`, but the `images` or their `features`.
    """
    system = results if isinstance(results, Mapping) else read_results(Path(results))
    files = CaptionFiles.of(captions, image_column, caption_column, split)
    evaluator = make_evaluator(files, metrics, images, features, precision, device)
    return evaluator.evaluate(system)[0].scores


def make_evaluator(
    files: CaptionFiles,
    metrics: Sequence[str] | None,
    images: PathName | Sequence[PathName] | None,
    features: PathName | None,
    precision: str | None,
    device: str | None,
) -> Evaluator:
    """Read the references and load the view, if these metrics need them."""
    metrics = choose(metrics)
    references = files.read() if metrics != [MATCH] or files.split else None
    if MATCH not in metrics:
        return Evaluator(metrics, references, files.split)
    if not (images or features):
        raise InputError("match compares captions with their photos. Name those with --images.")

    from extract.images.listing import list_images  # the other metrics need no torch
    from multiview_core.speed.hardware import Hardware
    from pipelines.models.matching import PhotoMatcher

    store, photos = (
        (Path(features), []) if features else (None, list_images(as_paths(images or ())))
    )
    matcher = PhotoMatcher(photos, store, Hardware.choose(device, precision))
    return Evaluator(metrics, references, files.split, matcher)
