"""All the steps in one folder: the work of `caption-pipeline`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from caption.data import CaptionedImage, CaptionSet
from caption.metrics import choose
from caption.metrics.evaluation import FEW_IMAGES, log_gain
from caption.saving.saved_model import ModelSpec
from extract.extraction.options import ExtractionOptions
from extract.images.listing import list_images
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.atomic import json_bytes
from multiview_core.files.guard import Guard
from multiview_core.files.text import read_json
from multiview_core.jobs.skipped import Skipped, write_skipped
from multiview_core.speed.hardware import Hardware
from pipelines.jobs.evaluation import ScoringOptions
from pipelines.jobs.extraction import extract_features
from pipelines.jobs.steps import Steps, StoredModel, fingerprint
from pipelines.jobs.training import TrainingOptions, check_precision
from pipelines.report.attention import write_report

log = logging.getLogger(__name__)

REPORT_PHOTOS = 8
RESULTS, SCORES, REPORT = "results.jsonl", "scores.json", "report.html"
START_RESULTS = "results-before-fine-tuning.jsonl"
_RETRAINED = ".retrained"
"""This file says that `--overwrite` has had its new run, and that only later steps are left."""


@dataclass(frozen=True)
class PipelineResult:
    scores: dict[str, float]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Pipeline:
    """Extraction and training resume by their own rules. A later step is done again when
    something that it was made from has changed."""

    out: Path
    steps: Steps
    extraction: ExtractionOptions
    training: TrainingOptions
    scoring: ScoringOptions
    """Its `images` are the photos to extract."""
    beam: int | None = None

    @property
    def model(self) -> StoredModel:
        return StoredModel(self.out / "run", self.out / "features")

    def run(self) -> PipelineResult:
        # What can be checked is checked first, and not after hours of extraction.
        photos = list_images(self.scoring.images, self.scoring.exclude)
        references = self.steps.captions.read([photo.key for photo in photos])
        scoring = replace(self.scoring, metrics=choose(self.scoring.metrics))
        check_precision(self.steps.precision)
        self.training.check()
        _migrate(self.out)
        if not self.model.folder.exists():  # later, such a file may be a cut one of our own
            for name in (RESULTS, SCORES, REPORT):
                Guard(self.steps.overwrite).check(self.out / name)

        log.info("Step 1: extracting features.")
        skipped = self._extract()
        write_skipped(self.out, skipped)
        log.info("Step 2: training.")
        self._train()

        views = ModelSpec.read(self.model.folder).inputs.names
        matched = references.match(FeatureStore(self.model.features).keys(views), report=False)
        split = self.steps.captions.split or _default_split(references, matched)
        steps = replace(self.steps, captions=replace(self.steps.captions, split=split))
        keys = references.split(matched, split)
        log.info("Step 3: captioning the %s split.", split)
        basis = steps.caption([self.model], self.out / RESULTS, self.beam)
        basis = fingerprint(basis, [matched[key].captions for key in keys])

        log.info("Step 4: scoring.")
        if not steps.is_current(self.out / SCORES, scored := fingerprint(basis, scoring.metrics)):
            [evaluation] = steps.evaluate([self.out / RESULTS], scoring)
            steps.write(self.out / SCORES, json_bytes(evaluation.scores, indent=2), scored)

        log.info("Step 5: writing the report.")
        if set(keys).isdisjoint(photo.key for photo in photos):
            log.warning("There is no report, since IMAGES holds no photo of the %s split.", split)
        elif not steps.is_current(self.out / REPORT, basis):
            skipped += write_report(
                [photo for photo in photos if photo.key in matched],
                self.out / REPORT,
                steps.captions,
                Hardware.choose(steps.device, steps.precision),
                limit=REPORT_PHOTOS,
                model=self.model.folder,
                features=self.model.features,
                beam=self.beam,
                overwrite=steps.overwrite,
                basis=basis,
            )
        if start := self.training.initial_model:
            self._compare_with_start(start, steps, split)
        elif len(keys) < FEW_IMAGES:
            log.info("The scores are of only %d images, so they say little.", len(keys))
        (self.out / _RETRAINED).unlink(missing_ok=True)
        return PipelineResult(read_json(self.out / SCORES), skipped)

    def _extract(self) -> list[Skipped]:
        features, options, start = self.model.features, self.extraction, self.training.initial_model
        extract = partial(extract_features, self.scoring.images, features)
        # Once a store has its views, extraction goes on with those.
        begun = FeatureStore.exists(features) and FeatureStore(features).views
        shaped = options.mode or options.primary or options.shapes_views
        if not start or shaped or (begun and not options.views):
            return extract(**vars(options)).skipped
        own = _views_of(start)
        weights = {view: path for view, path in (options.weights or {}).items() if view in own}
        result = extract(model=start, **vars(replace(options, backbones=None, weights=weights)))
        if added := [view for view in options.views if view not in own]:
            result = extract(**vars(replace(options, backbones=added)))
        return result.skipped

    def _train(self) -> None:
        run, features = self.model
        options = replace(self.training, settings=self._views() | {**self.training.settings})
        overwrite, retrained = self.steps.overwrite, self.out / _RETRAINED
        if overwrite and retrained.exists():
            try:
                self.steps.train(features, run, options)
                return
            except InputError:  # the settings or the data are not those of that new run
                retrained.unlink()
        self.steps.train(features, run, replace(options, overwrite=overwrite))
        if overwrite:
            retrained.touch()

    def _views(self) -> dict[str, list[str]]:
        """Return the setting that keeps training to `--backbones`, of all the store's views."""
        backbones = self.extraction.views
        if not backbones or self.training.chosen().get("views"):
            return {}
        views = [view for view in FeatureStore(self.model.features).views if view in backbones]
        if start := self.training.initial_model:
            added = [view for view in views if view not in _views_of(start)]
            views = ModelSpec.read(start).inputs.names + added
        return {"views": views}

    def _compare_with_start(self, start: Path, steps: Steps, split: str) -> None:
        results = [self.out / START_RESULTS, self.out / RESULTS]
        steps.caption([StoredModel(start, self.model.features)], results[0], self.beam)
        before, after = steps.evaluate(results, ScoringOptions(["CIDEr"]))
        log_gain(after.difference_from(before)["CIDEr"], len(after.captions), split)


def _views_of(model: Path) -> set[str]:
    """Return the views that a model reads, with any that finds their boxes."""
    inputs = ModelSpec.read(model).inputs
    return {*inputs.names, inputs.source_of(inputs.views[0]).name}


def _default_split(references: CaptionSet, matched: Mapping[str, CaptionedImage]) -> str:
    try:
        references.split(matched, "test")
    except InputError:
        log.warning("There is no test split, so the scores are of the validation split.")
        return "val"
    return "test"


def _migrate(out: Path) -> None:
    """Set aside the outputs in a `.steps.json`, which cannot tell if they were edited."""
    if not (record := out / ".steps.json").exists():
        return
    for name in {RESULTS, SCORES, REPORT} & {*read_json(record)}:
        path, kept = out / name, out / f"earlier-{name}"
        if path.exists() and not kept.exists():
            log.info("Keeping %s as %s.", path, path.rename(kept))
    record.unlink()
