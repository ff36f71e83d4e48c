"""BLEU, METEOR, ROUGE-L and CIDEr on tokenized captions, equal to pycocoevalcap's, times 100."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from caption.metrics import meteor
from caption.metrics.cider import CiderD
from caption.metrics.statistics import Statistic
from multiview_core.errors import InputError

__all__ = ["MATCH", "METRICS", "choose", "measure"]

log = logging.getLogger(__name__)

Words = Sequence[str]

_BLEU = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
METRICS = (*_BLEU, "METEOR", "ROUGE-L", "CIDEr")
MATCH = "match"
"""This one compares a caption with its photo, and is computed only if it is named."""


def choose(names: Sequence[str] | None = None) -> list[str]:
    """Return the metrics that these names mean, in any case, or else all that can run here."""
    if names is None:
        if meteor.find_java():
            return list(METRICS)
        log.warning("Leaving out METEOR. %s", meteor.NO_JAVA)
        return [name for name in METRICS if name != "METEOR"]
    names = names.replace(",", " ").split() if isinstance(names, str) else [*map(str, names)]
    spelling = {name.lower(): name for name in (*METRICS, MATCH)}
    unknown = [name for name in names if name.lower() not in spelling]
    if unknown or not names:
        cause = f"There is no metric {unknown[0]!r}" if unknown else "No metric was named"
        raise InputError(f"{cause}. Choose from {', '.join(spelling.values())}.")
    return list(dict.fromkeys(spelling[name.lower()] for name in names))


def measure(
    candidates: Sequence[Words],
    references: Sequence[Sequence[Words]],
    metrics: Sequence[str],
    unscored: Sequence[Sequence[Words]] = (),
) -> dict[str, Statistic]:
    """Score one candidate per image, where `references[i]` belong to image i.

    The references of `unscored` images only count when CIDEr weighs words by their rarity.
    """
    from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
    from pycocoevalcap.rouge.rouge import Rouge

    metrics = choose(metrics)
    lines = [" ".join(words) for words in candidates]
    reference_lines = [[" ".join(words) for words in image] for image in references]
    pairs, found = list(zip(lines, reference_lines, strict=True)), {}
    if "METEOR" in metrics:  # first, since it alone can fail
        found["METEOR"] = Statistic(meteor.count(lines, reference_lines), meteor.formula)
    if set(_BLEU) & set(metrics):
        cooked = (cook_test(line, cook_refs(image), "closest") for line, image in pairs)
        counts = np.array([[c["testlen"], c["reflen"], *c["correct"], *c["guess"]] for c in cooked])
        found |= {name: Statistic(counts, partial(_bleu, n)) for n, name in enumerate(_BLEU, 1)}
    if "ROUGE-L" in metrics:
        each = [Rouge().calc_score([line], image) for line, image in pairs]
        found["ROUGE-L"] = Statistic.mean_of(100 * np.array(each))
    if "CIDEr" in metrics:
        each = CiderD([*references, *unscored]).score(candidates, range(len(references))).tolist()
        found["CIDEr"] = Statistic.mean_of(100 * np.array(each))
    return {name: found[name] for name in metrics}


def _bleu(order: int, sums: np.ndarray) -> np.ndarray:
    """The counts are the two lengths, the matched 1- to 4-grams, and the proposed ones. The tiny
    terms are pycocoevalcap's."""
    ratio = (sums[..., 0] + 1e-15) / (sums[..., 1] + 1e-9)
    precisions = (sums[..., 2:6] + 1e-15) / (sums[..., 6:] + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - 1 / ratio))
    return 100 * brevity * precisions[..., :order].prod(axis=-1) ** (1 / order)
