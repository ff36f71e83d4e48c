"""A grid of captions that exist already, for finding the wrong ones: `caption-report --results`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from caption.data import CaptionFiles
from caption.data.results import read_results
from caption.metrics import MATCH, choose
from caption.metrics.evaluation import Evaluator
from extract.images.decode import UnreadableImage
from extract.images.listing import ImageFile
from extract.images.pool import decode_ahead
from extract.images.resize import Resize
from multiview_core.files.guard import Guard
from multiview_core.files.keys import show_keys
from multiview_core.jobs.cores import check_workers, usable_cores
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped, write_skipped
from multiview_core.speed.hardware import Hardware
from pipelines.models.matching import PhotoMatcher, photos_of
from pipelines.report.page import render, write_page
from pipelines.report.pictures import thumbnail

log = logging.getLogger(__name__)

THUMBNAIL = Resize(180, long_side=270)
WITH_REFERENCES = "CIDEr", "BLEU-4", "ROUGE-L"


def write_review(
    photos: Sequence[ImageFile],
    out: Path,
    captions: CaptionFiles,
    hardware: Hardware,
    *,
    results: Path,
    limit: int,
    worst_first: bool,
    metrics: Sequence[str] | None = None,
    features: Path | None = None,
    weights: Mapping[str, Path] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> list[Skipped]:
    """Score all the results, show `limit` of them, and return those that had to be left out."""
    check_workers(workers)
    Guard(overwrite).check(out)
    metrics = choose(metrics or (WITH_REFERENCES if captions.wanted else [MATCH]))
    written = read_results(results, whole_sidecars=True)
    files = {photo.key: photo for photo in photos}
    pictured = photos_of(written, files)
    if uncaptioned := sorted(files.keys() - pictured.values()):
        log.info("Photos with no result: %d (%s)", len(uncaptioned), show_keys(uncaptioned))
    references = captions.read() if captions.wanted or metrics != [MATCH] else None
    matcher = None
    if MATCH in metrics:
        matcher = PhotoMatcher(photos, features, hardware, weights, workers)
    (evaluation,) = Evaluator(metrics, references, captions.split, matcher).evaluate(written)

    unscored = [] if captions.split else evaluation.unmatched
    skipped = [Skipped(str(key), "it lacks references, or a readable photo") for key in unscored]
    rows: list[dict[str, Any]] = []
    for row in evaluation.per_image():
        if (key := row["image"]) in pictured:
            texts = evaluation.references.get(key, ())
            rows.append(row | {"image": pictured[key], "references": texts})
        else:
            skipped.append(Skipped(str(key), "no photo has that name, or several do"))
    rows.sort(key=lambda row: row[metrics[0] if worst_first else "image"])
    cards = list(_with_pictures(rows[:limit], files, workers or usable_cores(), skipped))
    if skipped:
        names = show_keys(item.image for item in skipped)
        log.warning("Results that the page lists as skipped: %d (%s)", len(skipped), names)
    write_skipped(out, skipped)
    page = render(
        "review",
        name=results.resolve().name,
        scores=evaluation.scores,
        scored=len(evaluation.captions),
        uncaptioned=len(uncaptioned),
        limited=len(rows) > limit,
        worst_first=worst_first,
        cards=cards,
        skipped=skipped,
    )
    write_page(out, page, overwrite)
    return skipped


def _with_pictures(
    rows: Sequence[dict[str, Any]],
    files: Mapping[str, ImageFile],
    workers: int,
    skipped: list[Skipped],
) -> Iterator[dict[str, Any]]:
    """Yield the rows with their thumbnails. Those whose photo is unreadable go into `skipped`."""
    decoded = decode_ahead(rows, lambda row: (files[row["image"]].path, [THUMBNAIL]), workers)
    with closing(decoded):
        for row, image in tracked("Drawing", decoded, len(rows)):
            if isinstance(image, UnreadableImage):
                skipped.append(Skipped(row["image"], str(image)))
            else:
                yield row | {"picture": thumbnail(image.pixels[THUMBNAIL])}
