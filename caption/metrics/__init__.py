"""BLEU, METEOR, ROUGE-L and CIDEr on tokenized captions, equal to pycocoevalcap's, times 100."""

import logging
from collections.abc import Sequence

import numpy as np

from caption.metrics import meteor
from caption.metrics.cider import CiderD
from multiview_core.errors import InputError

__all__ = ["METRICS", "choose", "image_scores", "score"]

log = logging.getLogger(__name__)

Words = Sequence[str]

_BLEU = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
METRICS = (*_BLEU, "METEOR", "ROUGE-L", "CIDEr")


def choose(names: Sequence[str] | None = None) -> list[str]:
    """Return the metrics that these names mean, in any case, or else all that can run here."""
    if names is None:
        if meteor.find_java():
            return list(METRICS)
        log.warning("Leaving out METEOR. %s", meteor.NO_JAVA)
        return [name for name in METRICS if name != "METEOR"]
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    spelling = {name.lower(): name for name in METRICS}
    unknown = [name for name in names if name.lower() not in spelling]
    if unknown or not names:
        cause = f"There is no metric {unknown[0]!r}" if unknown else "No metric was named"
        raise InputError(f"{cause}. Choose from {', '.join(METRICS)}.")
    return list(dict.fromkeys(spelling[name.lower()] for name in names))


def score(
    candidates: Sequence[Words], references: Sequence[Sequence[Words]], metrics: Sequence[str]
) -> dict[str, float]:
    """Score one candidate per image, where `references[i]` belong to image i."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.rouge.rouge import Rouge

    metrics = choose(metrics)
    lines = [" ".join(words) for words in candidates]
    reference_lines = [[" ".join(words) for words in image] for image in references]
    tables = dict(enumerate(reference_lines)), {i: [line] for i, line in enumerate(lines)}
    scores = {}
    if "METEOR" in metrics:  # first, since it alone can fail
        scores["METEOR"] = meteor.meteor(lines, reference_lines)
    if set(_BLEU) & set(metrics):
        scores.update(zip(_BLEU, Bleu(4).compute_score(*tables, verbose=0)[0], strict=True))
    if "ROUGE-L" in metrics:
        scores["ROUGE-L"] = Rouge().compute_score(*tables)[0]
    if "CIDEr" in metrics:
        scores["CIDEr"] = image_scores(candidates, references).mean() / 100
    return {name: 100 * float(scores[name]) for name in metrics}


def image_scores(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> np.ndarray:
    """Return each image's CIDEr, times 100. Their mean is the CIDEr that `score` gives."""
    return 100 * CiderD(references).score(candidates, range(len(references)))
