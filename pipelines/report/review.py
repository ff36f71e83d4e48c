"""A grid of captions that exist already, for finding the wrong ones: `caption-report --results`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from caption.data import CaptionFiles
from caption.data.results import read_results
from caption.evaluation import Evaluator
from caption.metrics import MATCH, choose
from extract.images.decode import UnreadableImage
from extract.images.listing import ImageFile
from extract.images.pool import decode_ahead
from extract.resize import Resize
from multiview_core.errors import InputError
from multiview_core.files.keys import match_keys, show_keys
from multiview_core.jobs.cores import check_workers, usable_cores
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped, log_skipped, write_skipped
from multiview_core.speed.hardware import Hardware
from pipelines.matching import PhotoMatcher
from pipelines.report.page import check_replaceable, write_page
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
    check_replaceable(out, overwrite)
    metrics = choose(metrics or (WITH_REFERENCES if captions.wanted else [MATCH]))
    written, files = read_results(results), {photo.key: photo for photo in photos}
    if not (pictured := match_keys(written, files)):
        raise InputError(
            f"No result matches a photo. The results are for {show_keys(written)}; the photos are "
            f"{show_keys(files)}."
        )
    references = captions.read() if captions.wanted or metrics != [MATCH] else None
    matcher = (
        PhotoMatcher(photos, features, hardware, weights, workers) if MATCH in metrics else None
    )
    (evaluation,) = Evaluator(metrics, references, captions.split, matcher).evaluate(written)

    rows = [row for row in evaluation.per_image() if row["image"] in pictured]
    rows.sort(key=lambda row: row[metrics[0]] if worst_first else pictured[row["image"]])
    unscored = [] if captions.split else evaluation.unmatched
    skipped = [Skipped(str(key), "it lacks references, or a readable photo") for key in unscored]
    shown, cards = rows[:limit], []
    decoded = decode_ahead(
        shown,
        lambda row: (files[pictured[row["image"]]].path, [THUMBNAIL]),
        workers or usable_cores(),
    )
    with closing(decoded):
        for row, image in tracked("Drawing", decoded, len(shown)):
            key = pictured[row["image"]]
            if isinstance(image, UnreadableImage):
                skipped.append(Skipped(key, str(image)))
                log_skipped(skipped[-1])
            else:
                picture, texts = (
                    image.pixels[THUMBNAIL],
                    evaluation.references.get(row["image"], ()),
                )
                cards.append(
                    row | {"image": key, "picture": thumbnail(picture), "references": texts}
                )
    write_skipped(out, skipped)
    write_page(
        out,
        "review",
        name=results.resolve().name,
        scores=evaluation.scores,
        scored=len(evaluation.captions),
        uncaptioned=len(files) - len(pictured),
        worst_first=worst_first,
        cards=cards,
        skipped=skipped,
    )
    return skipped
