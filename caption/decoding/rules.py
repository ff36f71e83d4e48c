"""Decoding's settings, its results, and the words that a caption may not go on with."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from caption import checks
from caption.text.vocabulary import BOUNDARY, UNKNOWN
from multiview_core.errors import InputError


@dataclass(frozen=True)
class DecodingConfig:
    beam: int = 3
    """Hypotheses kept at each step; 1 is greedy decoding."""
    length_penalty: float = 0.0
    """Captions are ranked by log-probability / tokens ** this, so more favours longer ones."""
    min_length: int = 1
    max_length: int = 16
    """In words. Training cuts captions to this too."""
    no_repeat_ngram: int = 0
    """No run of this many words may come twice; 0 allows any."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "beam", "min_length", "max_length")
        checks.at_least(self, 0, "length_penalty", "no_repeat_ngram")
        if self.length_penalty > 10:
            raise InputError(f"A length penalty is from 0 to 10, not {self.length_penalty}.")
        if self.min_length > self.max_length:
            raise InputError(
                f"The minimum length ({self.min_length}) is above the maximum ({self.max_length})."
            )


class Hypothesis(NamedTuple):
    words: list[int]
    log_probability: float
    """Of the words, and of the end if `finished`."""
    finished: bool


def forbid(scores: Tensor, words: Tensor, config: DecodingConfig) -> None:
    """Set `scores` [B, K, V] to -inf for the tokens that may not follow `words` [B, K, length]."""
    length, size = words.shape[2], config.no_repeat_ngram
    if 0 < size <= length:
        grams = words.unfold(2, size, 1)
        repeats = (grams[..., :-1] == words[:, :, None, length - size + 1 :]).all(dim=-1)
        scores.scatter_(2, torch.where(repeats, grams[..., -1], UNKNOWN), -torch.inf)
    scores[..., UNKNOWN] = -torch.inf
    if length < config.min_length:
        scores[..., BOUNDARY] = -torch.inf
