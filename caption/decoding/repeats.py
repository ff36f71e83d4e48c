"""The rule that no run of N words comes twice, however the words are split into tokens.

Text is compared by a hash, the sum of letter i × BASE ** i modulo 2 ** 64, with a space before
each word. From the hash of an earlier run and that of its beginning follows the hash of the rest,
which a table turns into the tokens that would complete it.

Shapes: B images, K hypotheses per image, V tokens, L the most words.
"""

from collections import defaultdict
from functools import lru_cache

import torch
from torch import Tensor

from caption.decoding.rules import DecodingConfig
from caption.text.tokenizer import Tokenizer

BASE, MODULUS = 0x9E3779B97F4A7C15, 2**64
INVERSE = pow(BASE, -1, MODULUS)


def _signed(value: int) -> int:
    return (value + MODULUS // 2) % MODULUS - MODULUS // 2


def _hash(text: str) -> list[int]:
    """Return the hash, BASE ** length and its inverse."""
    total = sum((ord(letter) + 1) * BASE**place for place, letter in enumerate(text))
    return [_signed(total), _signed(BASE ** len(text)), _signed(INVERSE ** len(text))]


@lru_cache(maxsize=8)
def _tables(tokenizer: Tokenizer, device: torch.device) -> list[Tensor]:
    """Return the tokens' hashes [V, 2, 3] when they continue a word and when they start one, then
    the sorted keys that `Repeats.forbidden` looks up, and a padded row of tokens for each key."""
    hashes = [[_hash(role.letters), _hash(f" {role.letters}")] for role in tokenizer.roles]
    tokens = defaultdict(list)
    for token, role in enumerate(tokenizer.roles):
        for inside in (False, True) if role.letters or role.counts else ():
            starts, _ = role.step(inside)
            tokens[_signed(4 * hashes[token][starts][0] + 2 * inside + starts)].append(token)
    keys, width = sorted(tokens), max(map(len, tokens.values()))
    rows = [(tokens[key] + [tokenizer.unknown] * width)[:width] for key in keys]
    return [torch.tensor(table, device=device) for table in (hashes, keys, rows)]


class Repeats:
    def __init__(
        self,
        tokenizer: Tokenizer,
        config: DecodingConfig,
        shape: tuple[int, int],
        device: torch.device,
    ) -> None:
        self._hashes, self._keys, self._tokens = _tables(tokenizer, device)
        self._unknown = tokenizer.unknown
        self._tails = self._keys.new_ones(*shape, config.no_repeat_ngram + 1, 3)
        """[B, K, N + 1, 3], the `_hash` of the last 0 to N words."""
        self._tails[..., 0] = 0
        self._runs = self._keys.new_zeros(*shape, config.max_length + 1)
        """[B, K, L + 1], the hash of the N words that end with each word."""

    def forbidden(self, inside: Tensor) -> Tensor:
        """Return tokens [B, K, ...] that would repeat a run, padded with the unknown token."""
        # A token that continues a word follows the last N words, and one that starts a word N - 1.
        total, _, inverse = self._tails[:, :, -2:, None].flip(2).unbind(-1)
        starts = torch.arange(2, device=inside.device)[:, None]
        rest = (self._runs[:, :, None] - total) * inverse
        keys = 4 * rest + 2 * inside[..., None, None] + starts
        places = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
        found = (self._keys[places] == keys)[..., None]
        return torch.where(found, self._tokens[places], self._unknown).flatten(2)

    def append(self, tokens: Tensor, starts: Tensor, words: Tensor) -> None:
        """Add tokens [B, K], given whether they start a word, and the count of words with them."""
        added = self._hashes[tokens, starts.long(), None]
        tails = torch.where(starts[..., None, None], self._tails[:, :, :-1], self._tails[:, :, 1:])
        self._tails[:, :, 1:, 0] = tails[..., 0] + tails[..., 1] * added[..., 0]
        self._tails[:, :, 1:, 1:] = tails[..., 1:] * added[..., 1:]
        self._runs.scatter_(2, words[..., None], self._tails[:, :, -1:, 0])

    def select(self, *index: Tensor) -> None:
        self._tails, self._runs = self._tails[index], self._runs[index]
