"""The settings of decoding, and the captions that it finds."""

from dataclasses import dataclass
from typing import NamedTuple

from caption.text.tokenizer import Tokenizer
from multiview_core.errors import InputError
from multiview_core.settings import checks

MOST_HYPOTHESES, MOST_WORDS = 10_000, 10_000


@dataclass(frozen=True)
class DecodingConfig:
    beam: int = 3
    """The number of hypotheses that are kept at each step. A beam of 1 is greedy decoding."""
    length_penalty: float = 0.0
    """Captions are ranked by log-probability / (words + 1) ** this. More favours longer ones."""
    min_length: int = 1
    max_length: int = 16
    """Both lengths count words. Training cuts its captions to `max_length` too."""
    no_repeat_ngram: int = 0
    """No run of this many words may come twice; 0 allows any."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "beam", "min_length", "max_length")
        checks.at_least(self, 0, "length_penalty", "no_repeat_ngram")
        checks.at_most(self, MOST_HYPOTHESES, "beam")
        checks.at_most(self, MOST_WORDS, "max_length", "no_repeat_ngram")
        if self.length_penalty > 10:
            raise InputError(f"A length penalty is from 0 to 10, not {self.length_penalty}.")
        if self.min_length > self.max_length:
            raise InputError(
                f"The minimum length ({self.min_length}) is above the maximum ({self.max_length})."
            )

    def steps(self, tokenizer: Tokenizer) -> int:
        """Return the most steps that a decoder can take. The last one writes the end."""
        return tokenizer.token_limit(self.max_length) + 1


class Hypothesis(NamedTuple):
    tokens: list[int]
    log_probability: float
    """The log-probability of the tokens, and of the end if the caption is finished."""
    finished: bool

    def targets(self, tokenizer: Tokenizer) -> list[int]:
        """Return all that the model wrote, which includes the end if the caption is finished."""
        return self.tokens + [tokenizer.boundary] * self.finished
