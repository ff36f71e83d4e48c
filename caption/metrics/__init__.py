"""BLEU, METEOR, ROUGE-L and CIDEr on tokenized captions, equal to pycocoevalcap's, times 100."""

import logging
from collections.abc import Sequence

import numpy as np

from caption.metrics.cider import CiderD
from extract.store.errors import InputError

__all__ = ["METRICS", "image_scores", "score"]

log = logging.getLogger(__name__)

Words = Sequence[str]

_BLEU = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
METRICS = (*_BLEU, "METEOR", "ROUGE-L", "CIDEr")


def score(
    candidates: Sequence[Words], references: Sequence[Sequence[Words]], metrics: Sequence[str]
) -> dict[str, float]:
    """The named scores of one candidate per image, where `references[i]` belong to image i."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.rouge.rouge import Rouge

    ours = {i: [" ".join(words)] for i, words in enumerate(candidates)}
    theirs = {i: [" ".join(words) for words in image] for i, image in enumerate(references)}
    scores = {}
    if set(_BLEU) & set(metrics):
        scores.update(zip(_BLEU, Bleu(4).compute_score(theirs, ours, verbose=0)[0], strict=True))
    if "ROUGE-L" in metrics:
        scores["ROUGE-L"] = Rouge().compute_score(theirs, ours)[0]
    if "CIDEr" in metrics:
        scores["CIDEr"] = image_scores(candidates, references).mean() / 100
    if missing := set(metrics) - set(scores):
        raise InputError(f"Cannot compute {', '.join(missing)}.")
    return {name: 100 * float(scores[name]) for name in metrics}


def image_scores(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> np.ndarray:
    """Each image's CIDEr, times 100. Their mean is the CIDEr that `score` gives."""
    return 100 * CiderD(references).score(candidates, range(len(references)))
