"""All the steps in one folder: the work of `caption-pipeline`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caption.data import CaptionedImage, CaptionFiles, CaptionSet
from caption.data.splits import split_named
from caption.metrics import choose
from caption.saving.saved_model import WEIGHTS_NAME
from caption.training.settings import Settings, read_config
from extract.images.listing import list_images
from extract.store.record import content_hash
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.atomic import write_json
from multiview_core.files.text import read_json
from multiview_core.jobs.skipped import Skipped, write_skipped
from multiview_core.speed import asked_precision
from multiview_core.speed.hardware import Hardware
from pipelines.jobs.captioning import caption_images
from pipelines.jobs.evaluation import evaluate
from pipelines.jobs.extraction import extract_features
from pipelines.jobs.training import train
from pipelines.models.locating import find_models
from pipelines.report.attention import write_report
from pipelines.report.page import check_replaceable

log = logging.getLogger(__name__)

REPORT_PHOTOS = 8
_VIEW_FLAGS = "backbones", "mode", "primary", "min_boxes", "max_boxes", "image_sizes", "grid_sizes"


@dataclass(frozen=True)
class PipelineResult:
    scores: dict[str, float]
    skipped: list[Skipped]


def run_pipeline(
    images: Sequence[Path],
    captions: Sequence[Path],
    out: Path,
    *,
    extraction: Mapping[str, Any],
    training: Mapping[str, Any],
    columns: Mapping[str, Any],
    hardware: Mapping[str, Any],
    split: str | None,
    beam: int | None,
    metrics: Sequence[str] | None,
    overwrite: bool,
) -> PipelineResult:
    """Extraction and training resume by their own rules. A later step is done again when
    something that it was made from has changed."""
    features, run, results = out / "features", out / "run", out / "results.jsonl"
    scores, report = out / "scores.json", out / "report.html"
    # What can be checked is checked now, and not after hours of extraction.
    references, metrics = CaptionFiles.of(captions, **columns).read(), choose(metrics)
    split = split and split_named(split)
    _check_training(training, hardware["precision"])
    check_replaceable(report, overwrite)
    # Once a store has its views, extraction goes on with those.
    begun = FeatureStore.exists(features) and FeatureStore(features).views
    if not (begun or any(extraction.get(flag) for flag in _VIEW_FLAGS)):
        extraction = {**extraction, "model": training["init"]}

    log.info("Step 1: extracting features.")
    skipped = extract_features(images, features, **extraction, **hardware).skipped
    write_skipped(out, skipped)
    log.info("Step 2: training.")
    train(features, captions, run, overwrite=overwrite, **training, **columns, **hardware)

    store = FeatureStore(features)
    matched = references.match(store.keys(), report=False)
    split = split or _default_split(references, matched)
    keys, steps = references.split(matched, split), _Steps(out / ".steps.json")
    shared: dict[str, Any] = {"features": features, "model": run, "beam": beam}

    log.info("Step 3: captioning the %s split.", split)
    photo_hashes = store.table(store.views[0]).column("digest", keys).tobytes()
    basis: list[object] = [content_hash((run / WEIGHTS_NAME).read_bytes())]
    basis += [keys, photo_hashes, split, beam]
    if not steps.is_current(results, basis):
        flags = {"captions": captions, "split": split, **columns, **hardware}
        replaces = overwrite or steps.knows(results)
        steps.record(results, None)  # or after a stop, a part would pass for the earlier whole
        caption_images(out=results, overwrite=replaces, **shared, **flags)
        steps.record(results, basis)

    log.info("Step 4: scoring.")
    basis += [results.read_bytes(), [matched[key].captions for key in keys]]
    if not steps.is_current(scores, [basis, metrics]):
        scoring = {"images": images, **columns, **hardware}
        write_json(scores, evaluate(results, captions, metrics=metrics, **scoring))
        steps.record(scores, [basis, metrics])

    log.info("Step 5: writing the report.")
    photos = [photo for photo in list_images(images) if photo.key in matched]
    if set(keys).isdisjoint(photo.key for photo in photos):
        log.warning("There is no report, since IMAGES holds no photo of the %s split.", split)
    elif not steps.is_current(report, basis):
        given = CaptionFiles.of(captions, split=split, **columns), Hardware.choose(**hardware)
        skipped += write_report(
            photos, report, *given, limit=REPORT_PHOTOS, overwrite=overwrite, **shared
        )
        steps.record(report, basis)
    return PipelineResult(read_json(scores), skipped)


def _default_split(references: CaptionSet, matched: Mapping[str, CaptionedImage]) -> str:
    try:
        references.split(matched, "test")
    except InputError:
        log.warning("There is no test split, so the scores are of the validation split.")
        return "val"
    return "test"


class _Steps:
    """A file that keeps, for each output, a hash of all that it was made from."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hashes = read_json(path) if path.exists() else {}

    def knows(self, output: Path) -> bool:
        return output.name in self._hashes

    def is_current(self, output: Path, basis: object) -> bool:
        current = output.exists() and self._hashes.get(output.name) == self._hash(basis)
        if current:
            log.info("%s is up to date.", output)
        return current

    def record(self, output: Path, basis: object) -> None:
        self._hashes[output.name] = self._hash(basis)
        write_json(self._path, self._hashes)

    @staticmethod
    def _hash(basis: object) -> str:
        return content_hash(ascii(basis).encode())


def _check_training(training: Mapping[str, Any], precision: str | None) -> None:
    if asked_precision(precision) == "int8":
        raise InputError("The pipeline trains, which int8 cannot. Use --precision bf16 or fp32.")
    preset, chosen = read_config(training["config"])
    Settings.over(preset or "small", chosen | training["settings"])
    init = training["init"] and find_models(training["init"])[0]
    for flag, path in (("glove", training["glove"]), ("init", init)):
        if path is not None and not path.exists():
            raise InputError(f"--{flag} {path} does not exist.")
