"""The papers' tokenizer: one token for each common word, in lower case and without punctuation."""

from collections.abc import Mapping, Sequence

from caption.text import treebank
from caption.text.tokenizer import Role, Tokenizer


class Words(Tokenizer):
    kind, lossless = "words", False

    @staticmethod
    def split(text: str) -> list[str]:
        return treebank.tokenize(text)

    @staticmethod
    def learn(chunks: Mapping[str, int], min_count: int) -> list[str]:
        frequent = [word for word, count in chunks.items() if count >= min_count]
        return sorted(frequent, key=lambda word: (-chunks[word], word))

    def encode_chunk(self, chunk: str) -> list[int]:
        return [self.numbers.get(chunk, self.unknown)]

    def decode(self, tokens: Sequence[int]) -> str:
        return treebank.detokenize([self.vocabulary[token - self.first] for token in tokens])

    def role(self, entry: str) -> Role:
        return Role(entry, counts=True, spaced=True)

    def token_limit(self, max_length: int) -> int:
        return max_length
