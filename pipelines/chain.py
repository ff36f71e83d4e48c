"""All the steps in one folder: the work of `caption-pipeline`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caption.data import read_captions
from caption.evaluation import evaluate
from caption.metrics import choose
from caption.saved_model import WEIGHTS_NAME
from caption.training.run_folder import STATE_NAME
from extract.images.listing import list_images
from extract.store.errors import InputError
from extract.store.files import write_json
from extract.store.skipped import Skipped, write_skipped
from extract.store.store import FeatureStore
from extract.store.text import read_json
from pipelines.captioning.job import caption_images
from pipelines.extraction import extract_features
from pipelines.report.job import write_report
from pipelines.report.page import check_replaceable
from pipelines.training import train

log = logging.getLogger(__name__)

REPORT_PHOTOS = 8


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
    """Each step resumes by its own rules, so one that is done costs only its checks."""
    features, run, results = out / "features", out / "run", out / "results.jsonl"
    report = out / "report.html"
    # What can be checked is checked now, and not after hours of extraction.
    references, metrics = read_captions(captions, **columns), choose(metrics)
    _check_settings(training)
    check_replaceable(report, overwrite)

    log.info("Step 1: extracting features.")
    skipped = extract_features(images, features, **extraction, **hardware).skipped
    write_skipped(out, skipped)
    log.info("Step 2: training.")
    train(features, captions, run, overwrite=overwrite, **training, **columns, **hardware)

    matched = references.match(FeatureStore(features).keys(), report=False)
    if split is None:
        try:
            references.split(matched, split := "test")
        except InputError:
            log.warning("There is no test split, so the scores are of the validation split.")
            split = "val"
    log.info("Step 3: captioning the %s split.", split)
    caption_images(
        out=results,
        features=features,
        model=run,
        captions=captions,
        split=split,
        beam=beam,
        overwrite=overwrite or _is_older(results, run / WEIGHTS_NAME),
        **columns,
        **hardware,
    )

    log.info("Step 4: scoring.")
    path = out / "scores.json"
    scores = read_json(path) if path.exists() and not _is_older(path, results, *captions) else {}
    if list(scores) != metrics:
        scores = evaluate(results, captions, metrics=metrics, **columns)
        write_json(path, scores)

    log.info("Step 5: writing the report.")
    photos = [photo for photo in list_images(images) if photo.key in matched]
    if set(references.split(matched, split)).isdisjoint(photo.key for photo in photos):
        log.warning("There is no report, since IMAGES holds no photo of the %s split.", split)
    elif report.exists() and not _is_older(report, results, run / STATE_NAME, *captions):
        log.info("%s is up to date.", report)
    else:
        skipped = skipped + write_report(
            photos,
            report,
            limit=REPORT_PHOTOS,
            model=run,
            features=features,
            captions=captions,
            split=split,
            beam=beam,
            overwrite=overwrite,
            **columns,
            **hardware,
        )
    return PipelineResult(scores, skipped)


def _check_settings(training: Mapping[str, Any]) -> None:
    from caption.training.presets import PRESETS
    from caption.training.settings import Settings, read_config

    preset, chosen = read_config(training["config"])
    Settings.of(PRESETS[preset or "small"] | chosen | training["settings"])
    for flag in ("glove", "init"):
        if training[flag] is not None and not training[flag].exists():
            raise InputError(f"--{flag} {training[flag]} does not exist.")


def _is_older(output: Path, *inputs: Path) -> bool:
    return output.exists() and any(p.stat().st_mtime_ns > output.stat().st_mtime_ns for p in inputs)
