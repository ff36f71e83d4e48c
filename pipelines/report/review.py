"""A grid of captions that exist already, to find and correct the wrong ones: `--results`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from caption.data import CaptionFiles
from caption.data.results import read_result_records
from caption.metrics import MATCH, choose
from caption.metrics.evaluation import Evaluator, Key
from extract.images.decode import UnreadableImage
from extract.images.listing import ImageFile
from extract.images.pool import decode_ahead
from extract.images.resize import Resize
from extract.store.record import content_hash
from multiview_core.errors import InputError
from multiview_core.files.guard import Guard
from multiview_core.files.keys import controls_as_symbols, show_keys
from multiview_core.jobs.cores import check_workers, usable_cores
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped, write_skipped
from multiview_core.speed.hardware import Hardware
from pipelines.models.matching import PhotoMatcher, photos_of
from pipelines.outputs.caption_file import edited_keys
from pipelines.outputs.journal import Journal
from pipelines.report.page import render, write_page
from pipelines.report.pictures import thumbnail
from pipelines.report.scoring import WITH_REFERENCES, RecordedMatcher

log = logging.getLogger(__name__)

PICTURE, QUALITY = Resize(400, long_side=600), 60
"""Large enough to correct a caption by, and compressed so that a thousand fit in one file."""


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
    records = read_result_records(results, whole_sidecars=True)
    written = {key: record.captions[0] for key, record in records.items()}
    fields = {key: record.fields or {} for key, record in records.items()}
    files = {photo.key: photo for photo in photos}
    pictured = photos_of(written, files)
    if uncaptioned := sorted(files.keys() - pictured.values()):
        log.info("Photos with no result: %d (%s)", len(uncaptioned), show_keys(uncaptioned))
    references = captions.read(files) if captions.wanted or metrics != [MATCH] else None
    matcher = None
    if MATCH in metrics:
        matcher = RecordedMatcher(
            {key: files[photo] for key, photo in pictured.items()},
            _unedited(results, fields),
            partial(PhotoMatcher, photos, features, hardware, weights, workers),
        )
    (evaluation,) = Evaluator(metrics, references, captions.split, matcher).evaluate(written)

    unscored = [] if captions.split else evaluation.unmatched
    skipped = [Skipped(str(key), "it lacks references, or a readable photo") for key in unscored]
    rows: list[dict[str, Any]] = []
    for row in evaluation.per_image():
        if (key := row["image"]) in pictured:
            texts, tags = evaluation.references.get(key, ()), _tags(fields[key].get("tags"))
            rows.append(row | {"image": pictured[key], "references": texts, "tags": tags})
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


def _unedited(results: Path, fields: Mapping[Key, dict[str, Any]]) -> dict[Key, dict[str, Any]]:
    """Return the rows that no one is known to have edited, with what their journal adds."""
    if not any(MATCH in row for row in fields.values()):
        return {}
    try:
        edited, journal = edited_keys(results), Journal(results)
    except (InputError, OSError):  # edits cannot be told from our rows, so all are scored again
        return {}
    return {
        key: (journal[str(key)] if key in journal.current else {}) | row
        for key, row in fields.items()
        if key not in edited
    }


def _tags(field: object) -> list[str]:
    """Read a list of tags, or a table's cell that has them between commas."""
    tags = field if isinstance(field, list) else str(field or "").split(",")
    return [text for tag in tags if (text := str(tag).strip())]


def _with_pictures(
    rows: Sequence[dict[str, Any]],
    files: Mapping[str, ImageFile],
    workers: int,
    skipped: list[Skipped],
) -> Iterator[dict[str, Any]]:
    """Yield the rows with their pictures. Those whose photo is unreadable go into `skipped`.

    A row's `id` stands for its photo and its caption, and a browser keeps a correction under it.
    """
    decoded = decode_ahead(rows, lambda row: (files[row["image"]].path, [PICTURE]), workers)
    with closing(decoded):
        for row, image in tracked("Drawing", decoded, len(rows)):
            if isinstance(image, UnreadableImage):
                skipped.append(Skipped(row["image"], str(image)))
            else:
                identity = ascii([row["image"], image.source.digest, row["caption"]])
                yield row | {
                    "id": content_hash(identity.encode()),
                    "image": controls_as_symbols(row["image"]),
                    "picture": thumbnail(image.pixels[PICTURE], QUALITY),
                }
