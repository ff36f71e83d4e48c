"""Scoring generated captions against reference captions."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from caption.data import CaptionFiles
from caption.data.results import read_results
from caption.metrics import choose, score
from caption.text.scoring import announce_unspaced, tokenize
from multiview_core.files.keys import show_keys
from multiview_core.files.paths import PathName

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    unmatched: list[str | int]  # results that have no references, and so count in no score


def evaluate(
    results: PathName | Mapping[str | int, str],
    captions: PathName | Sequence[PathName],
    *,
    split: str | None = None,
    metrics: Sequence[str] | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
) -> dict[str, float]:
    """Score every result, or those in `split`, times 100 as papers print them.

    `results` is a file or folder, or captions by key or COCO id. Those without references are
    left out with a warning, and so is METEOR if there is no Java and `metrics` is not given.
    """
    files = CaptionFiles.of(captions, image_column, caption_column, split)
    return run_evaluation(results, files, metrics).scores


def run_evaluation(
    results: PathName | Mapping[str | int, str], files: CaptionFiles, metrics: Sequence[str] | None
) -> Evaluation:
    """Score results as `evaluate` does, and also tell which of them were left out."""
    metrics = choose(metrics)
    if not isinstance(results, Mapping):
        results = read_results(Path(results))
    references, split = files.read(), files.split
    matched = references.match(results, report=False)
    if unmatched := [key for key in results if key not in matched]:
        log.warning(
            "Results with no reference captions, left out of the scores: %d of %d (%s)",
            *(len(unmatched), len(results), show_keys(unmatched)),
        )
    keys = list(matched) if split is None else references.split(matched, split)
    if split is not None:
        whole = references.split({image.name: image for image in references.images}, split)
        if missing := sorted(set(whole) - {matched[key].name for key in keys}):
            log.warning(
                "Images of the %s split with no result, left out of the scores: %d of %d (%s)",
                *(split, len(missing), len(whole), show_keys(missing)),
            )
    candidates = [tokenize(results[key]) for key in keys]
    if empty := [key for key, words in zip(keys, candidates, strict=True) if not words]:
        log.warning("Results with no words, scored as such: %d (%s)", len(empty), show_keys(empty))
    words = [[tokenize(caption) for caption in matched[key].captions] for key in keys]
    announce_unspaced(caption for key in keys for caption in matched[key].captions)
    log.info(
        "Scoring %d of %d results against %d reference captions.",
        *(len(keys), len(results), sum(map(len, words))),
    )
    return Evaluation(score(candidates, words, metrics), unmatched)
