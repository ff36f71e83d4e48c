"""From photos and a saved model to a report: the work of `caption-report`."""

import json
import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from caption.data import CaptionFiles
from caption.decoding.rules import DecodingConfig
from caption.inference.explaining import explain
from caption.inference.writer import CaptionWriter, Features, SamplingOptions
from caption.metrics import MATCH
from caption.metrics.evaluation import Evaluator
from caption.saving.saved_model import SavedModel, architecture_name
from caption.training.run_folder import METRICS_NAME, Progress
from extract.extraction.boxes import read_boxes
from extract.extraction.extractor import Extracted
from extract.images.decode import UnreadableImage
from extract.images.listing import ImageFile
from extract.images.pool import decode_ahead
from extract.images.resize import Resize
from extract.store.record import Record
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.guard import Guard
from multiview_core.files.keys import match_keys
from multiview_core.files.text import read_text
from multiview_core.jobs.cores import check_workers
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped, log_skipped, write_skipped
from multiview_core.speed.hardware import Hardware
from pipelines.models.loaded import load_writer
from pipelines.models.locating import default_model, short_name
from pipelines.models.matching import PhotoMatcher
from pipelines.models.sources import Item, PhotoSource, StoreSource
from pipelines.report.card import WEIGHT_UNITS, Card, make_card
from pipelines.report.page import render, write_page
from pipelines.report.pictures import learning_curves
from pipelines.report.scoring import Comparison, References

log = logging.getLogger(__name__)

THUMBNAIL = Resize(480, long_side=720)


def write_report(
    photos: Sequence[ImageFile],
    out: Path,
    captions: CaptionFiles,
    hardware: Hardware,
    *,
    limit: int,
    worst_first: bool = False,
    model: Path | None = None,
    features: Path | None = None,
    beam: int | None = None,
    boxes: Path | None = None,
    weights: Mapping[str, Path] | None = None,
    overwrite: bool = False,
    basis: str = "",
    workers: int | None = None,
) -> list[Skipped]:
    """Write the report, and return the photos that it skipped.

    The keywords are the flags, but for `basis`, which the guard records with the file.
    """
    check_workers(workers)
    Guard(overwrite).check(out)
    if features and (boxes or weights):
        raise InputError("--features takes the place of --boxes and --weights.")
    files = {photo.key: photo for photo in photos}
    references = (
        References(captions.read(files), list(files), captions.split) if captions.wanted else None
    )
    keys = references.keys if references else list(files)
    if len(keys) > limit:
        log.info(
            "Showing the first %d of %s photos; caption-report's --limit sets how many.",
            *(limit, f"{len(keys):,}"),
        )
    shown = [files[key] for key in keys[:limit]]

    writer = load_writer(model or default_model(), hardware)
    saved, config = writer.models[0], writer.decoding(SamplingOptions(), beam=beam)
    if features:
        items = _from_store(saved, features, list(files), shown)
    else:
        given = read_boxes(boxes, list(files)) if boxes else {}
        source = _WithBoxSource([saved], weights or {}, hardware, bool(boxes), workers)
        items = source.read((photo, given.get(photo.key)) for photo in shown)
    with closing(items):
        read = list(tracked("Reading", items, len(shown)))
    found = {item[0]: item[1][0] for item in read if not isinstance(item, Skipped)}
    made = list(_cards(found, files, writer, config))
    cards = [card for card in made if isinstance(card, Card)]
    skipped = [item for item in (*read, *made) if isinstance(item, Skipped)]

    for item in skipped:
        log_skipped(item)
    write_skipped(out, skipped)
    if not cards:
        raise InputError(f"No image could be used; for {skipped[0].image}, {skipped[0].reason}.")
    written = {card.key: "".join(card.pieces) for card in cards}
    comparisons = references.compare(written) if references else {}
    if worst_first:
        ranks = _ranks(written, comparisons, shown, hardware)
        cards.sort(key=lambda card: ranks[card.key])
    page = render(
        "report",
        name=short_name(saved.path),
        facts=_facts(saved, config.beam),
        cards=cards,
        comparisons=comparisons,
        total=len(keys),
        skipped=skipped,
        weight_units=WEIGHT_UNITS,
        **_training(saved.path / METRICS_NAME),
    )
    write_page(out, page, overwrite, basis)
    return skipped


def _cards(
    found: Mapping[str, Mapping[str, Record]],
    files: Mapping[str, ImageFile],
    writer: CaptionWriter,
    config: DecodingConfig,
) -> Iterator[Card | Skipped]:
    """Caption each photo from the records that were `found` for it, and make its card."""
    with closing(decode_ahead(found, lambda key: (files[key].path, [THUMBNAIL]), 1)) as decoded:
        for key, image in decoded:
            records, inputs = found[key], writer.models[0].spec.inputs
            if isinstance(image, UnreadableImage):
                yield Skipped(key, str(image))
            elif {record.source.digest for record in records.values()} - {"", image.source.digest}:
                yield Skipped(key, "it has changed since its features were extracted")
            else:
                explained = explain(writer, records, config)
                yield make_card(key, image.pixels[THUMBNAIL], inputs, records, explained)


def _ranks(
    written: Mapping[str, str],
    comparisons: Mapping[str, Comparison],
    photos: Sequence[ImageFile],
    hardware: Hardware,
) -> dict[str, float]:
    """Return each caption's first score if all have references, and otherwise its `match`."""
    if len(comparisons) == len(written):
        return {key: next(iter(found.scores.values())) for key, found in comparisons.items()}
    evaluator = Evaluator([MATCH], None, matcher=PhotoMatcher(photos, None, hardware))
    (evaluation,) = evaluator.evaluate(dict(written.items()))
    return {row["image"]: row[MATCH] for row in evaluation.per_image()}


class _WithBoxSource(PhotoSource):
    """Keeps the record of the view that found the boxes, for its labels, if the model omits it."""

    def features(self, extracted: Extracted) -> Features:
        return [{**extracted, **own} for own in super().features(extracted)]


def _from_store(
    model: SavedModel, path: Path, keys: Sequence[str], shown: Sequence[ImageFile]
) -> Generator[Item, None, None]:
    source, store = StoreSource([model], [path]), FeatureStore(path)
    finder = store.primary if model.spec.inputs.box_source else None
    stored = match_keys(keys, source.keys)
    present = [photo.key for photo in shown if photo.key in stored]
    for photo in shown:
        if photo.key not in stored:
            yield Skipped(photo.key, f"it is not in {path}")
    with closing(source.read(stored[key] for key in present)) as items:
        for key, item in zip(present, items, strict=True):
            if isinstance(item, Skipped):
                yield Skipped(key, item.reason)
            else:
                labelled = {finder: store.read(stored[key], finder)} if finder else {}
                yield key, [{**labelled, **item[1][0]}]


def _facts(model: SavedModel, beam: int) -> dict[str, str]:
    with torch.device("meta"):  # as it was trained, since loading unties the word vectors
        parameters = sum(parameter.numel() for parameter in model.spec.build().parameters())
    return {
        "architecture": architecture_name(model.spec.architecture),
        "views": ", ".join(model.spec.inputs.names),
        "parameters": f"{parameters:,}",
        "vocabulary": f"{len(model.spec.tokenizer.vocabulary):,}",
        "beam": str(beam),
    }


def _training(path: Path) -> dict[str, Any]:
    """Return the learning curves and the best epoch, if the model still has its run's log."""
    if path.exists():
        try:
            history = [json.loads(line) for line in read_text(path).splitlines()]
            return {"curves": learning_curves(history), "best": Progress(history=history).best}
        except (InputError, KeyError, TypeError, ValueError) as error:
            log.warning("Leaving out the learning curves: %s is damaged (%r).", path, error)
    return {"curves": {}, "best": None}
