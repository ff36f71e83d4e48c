"""The words that a model knows, and their numbers."""

from collections.abc import Iterable, Sequence

from caption.text.scoring import detokenize

BOUNDARY = 0
"""The paper's [S], which both starts and ends a caption."""
UNKNOWN = 1
"""Any other word. It is read and predicted in training, and never written."""
FIRST_WORD = 2


class Vocabulary:
    """The two special tokens have no spelling, so no caption's text can be taken for them."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self.numbers = {word: number for number, word in enumerate(self.words, FIRST_WORD)}
        if len(self.numbers) < len(self.words):
            raise ValueError("a vocabulary cannot hold a word twice")

    def __len__(self) -> int:
        return FIRST_WORD + len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self.numbers.get(word, UNKNOWN) for word in words]

    def spell(self, numbers: Sequence[int]) -> list[str]:
        if any(number < FIRST_WORD for number in numbers):
            raise ValueError("the special tokens have no spelling")
        return [self.words[number - FIRST_WORD] for number in numbers]

    def text(self, numbers: Sequence[int]) -> str:
        return detokenize(self.spell(numbers))
