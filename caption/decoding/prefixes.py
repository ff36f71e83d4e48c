"""The captions that a search is writing, and the tokens that they may not go on with.

The rules count words, and a word may take several tokens. Tables with an entry for each token
keep that count on the device, so that no step waits for the host.

Shapes: B images, K hypotheses per image, V tokens, T tokens written.
"""

from functools import lru_cache

import torch
from torch import Tensor

from caption.decoding.repeats import Repeats
from caption.decoding.rules import DecodingConfig
from caption.text.tokenizer import Tokenizer


@lru_cache(maxsize=8)
def _word_steps(tokenizer: Tokenizer, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return both results of `Role.step` as tables [2, V]. Row 1 is for within a word."""
    steps = [[role.step(inside) for role in tokenizer.roles] for inside in (False, True)]
    table = torch.tensor(steps, device=device)
    return table[..., 0], table[..., 1].long()


class Prefixes:
    def __init__(
        self,
        tokenizer: Tokenizer,
        config: DecodingConfig,
        shape: tuple[int, int],
        device: torch.device,
    ) -> None:
        """Begin [B, K] empty captions."""
        self.tokenizer, self.config = tokenizer, config
        self.token_limit = tokenizer.token_limit(config.max_length)
        self.tokens = torch.zeros(*shape, 0, dtype=torch.long, device=device)
        """[B, K, T]"""
        self.words = self.tokens.new_zeros(shape)
        """[B, K], the number of words begun."""
        self._inside = self.tokens.new_zeros(shape)
        self._starts, self._stays_inside = _word_steps(tokenizer, device)
        self._repeats = (
            Repeats(tokenizer, config, shape, device) if config.no_repeat_ngram else None
        )

    def forbid(self, scores: Tensor) -> None:
        """Set `scores` [B, K, V] to -inf for the tokens that may not come next."""
        missing = self.config.min_length - self.words
        scores[..., self.tokenizer.unwritten] = -torch.inf
        scores[..., self.tokenizer.boundary].masked_fill_(missing > 0, -torch.inf)
        if 0 < (room := self.token_limit - self.tokens.shape[2]) <= self.config.min_length:
            urgent = (missing >= room)[..., None]  # every token that is left must start a word
            scores.masked_fill_(urgent & ~self._starts[self._inside], -torch.inf)
        if self._repeats:
            scores.scatter_(2, self._repeats.forbidden(self._inside), -torch.inf)

    def overflows(self, tokens: Tensor) -> Tensor:
        """Return whether each caption would be too long with one more token, `tokens` [B, K]."""
        if self.tokens.shape[2] == self.token_limit:
            return torch.ones_like(tokens, dtype=torch.bool)
        return self._starts[self._inside, tokens] & (self.words >= self.config.max_length)

    def append(self, tokens: Tensor) -> None:
        """Add a token [B, K] to each caption."""
        starts = self._starts[self._inside, tokens]
        self.tokens = torch.cat([self.tokens, tokens[..., None]], dim=2)
        self.words, self._inside = self.words + starts, self._stays_inside[self._inside, tokens]
        if self._repeats:
            self._repeats.append(tokens, starts, self.words.clamp(max=self.config.max_length))

    def select(self, *index: Tensor) -> None:
        """Keep the images, or the hypotheses of images, at this index into [B, K]."""
        self.tokens, self.words = self.tokens[index], self.words[index]
        self._inside = self._inside[index]
        if self._repeats:
            self._repeats.select(*index)
