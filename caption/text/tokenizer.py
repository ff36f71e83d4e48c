"""The interface of the tokenizer that a model owns.

A tokenizer splits text into *chunks*, which no token crosses, and encodes each chunk as *tokens*,
which are numbers. Lengths are always counted in *words*, however many tokens a word takes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Self


class Role(NamedTuple):
    """How a token takes part in words. No token holds parts of two words."""

    letters: str = ""
    """What the token adds to its word, when words are compared."""
    counts: bool = False
    """Whether the token is enough to make a word, which punctuation is not."""
    spaced: bool = False
    """Whether a space comes before the token."""
    alone: bool = False
    """Whether the token is a word by itself, as a Chinese character is."""

    def step(self, inside: bool) -> tuple[bool, bool]:
        """Return whether the token starts a word, and whether it leaves one open."""
        inside = inside and not (self.spaced or self.alone)
        return self.counts and not inside, (self.counts or inside) and not self.alone


class Tokenizer(ABC):
    kind: ClassVar[str]
    """The name that the setting `tokenizer` and `model.json` use."""
    lossless: ClassVar[bool]
    """Whether capitals, spacing and punctuation survive encoding."""
    boundary = 0
    """The paper's [S], which both starts and ends a caption."""
    unknown = 1
    """The token whose vector is zero. It stands for a word that is dropped out or not known."""
    first = 2
    """The token of `vocabulary[0]`. Of the tokens before it, only the boundary is ever written."""

    def __init__(self, vocabulary: Iterable[str] = (), pointers: int = 0) -> None:
        """`pointers` more tokens follow the vocabulary's, and each counts as one word."""
        self.vocabulary, self.pointers = list(vocabulary), pointers
        self.numbers = {entry: number for number, entry in enumerate(self.vocabulary, self.first)}
        if len(self.numbers) < len(self.vocabulary):
            raise ValueError("a vocabulary cannot hold an entry twice")

    def __len__(self) -> int:
        return self.first + len(self.vocabulary)

    @staticmethod
    @abstractmethod
    def split(text: str) -> list[str]:
        """Return the chunks of a text."""

    @staticmethod
    @abstractmethod
    def learn(chunks: Mapping[str, int], min_count: int) -> list[str]:
        """Return a vocabulary for chunks with these counts, with the commonest entry first."""

    @abstractmethod
    def encode_chunk(self, chunk: str) -> list[int]:
        """Return the tokens of one chunk."""

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of tokens, among which is neither the boundary nor the unknown one."""

    @abstractmethod
    def role(self, entry: str) -> Role:
        """Return how an entry of the vocabulary takes part in words."""

    @abstractmethod
    def token_limit(self, max_length: int) -> int:
        """Return the most tokens that a caption of at most `max_length` words may have."""

    @property
    def unwritten(self) -> slice:
        """The tokens that a model may read but never writes."""
        return slice(self.unknown, self.first)

    @cached_property
    def roles(self) -> list[Role]:
        unknown = Role(counts=True, spaced=True)
        special = [unknown if token == self.unknown else Role() for token in range(self.first)]
        pointers = (Role(f"\0{k}", counts=True, spaced=True) for k in range(self.pointers))
        return [*special, *map(self.role, self.vocabulary), *pointers]

    def extended(self, entries: Iterable[str], pointers: int = 0) -> Self:
        """Return a tokenizer with these entries too, in which every old token keeps its number."""
        return type(self)(dict.fromkeys([*self.vocabulary, *entries]), pointers)

    def encode(self, text: str) -> list[int]:
        return [token for chunk in self.split(text) for token in self.encode_chunk(chunk)]

    def word_starts(self, tokens: Sequence[int]) -> list[int]:
        """Return the position of the token that starts each word."""
        positions, inside = [], False
        for position, token in enumerate(tokens):
            starts, inside = self.roles[token].step(inside)
            if starts:
                positions.append(position)
        return positions

    def length(self, tokens: Sequence[int]) -> int:
        """Return the least `max_length` at which these tokens are not cut."""
        words = len(self.word_starts(tokens))
        while self.token_limit(words) < len(tokens):
            words += 1
        return words

    def cut(self, tokens: list[int], max_length: int) -> list[int]:
        """Return the tokens of the first `max_length` words."""
        if len(tokens) <= max_length:
            return tokens
        return tokens[: min([self.token_limit(max_length), *self.word_starts(tokens)[max_length:]])]
