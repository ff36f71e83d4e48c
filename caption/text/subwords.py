"""A lossless tokenizer, whose tokens are pieces of words that are learnt from the captions.

Every character of the training captions is a piece, and a piece holds only whole characters. Any
other character is encoded as its UTF-8 bytes, which a model reads but never writes. So whatever a
model writes is valid text, wherever it is cut.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import regex
import tokenizers

from caption.text.scripts import LETTERS, UNSPACED, normalize
from caption.text.tokenizer import Role, Tokenizer

MOST_PIECES = 50_000
FRAGMENT_RATIO = 4
"""A fragment of rare words must be this many times as common as a whole word must be."""

_CHUNK = regex.compile(rf" ?(?:{LETTERS.pattern}|[^ \p{{L}}\p{{M}}\p{{N}}]+)", regex.V1)
# No text is taken for one of these, since no chunk holds both a bracket and a letter or digit.
_RESERVED = ["<boundary>", "<unknown>", *(f"<0x{byte:02X}>" for byte in range(256))]


class Subwords(Tokenizer):
    kind, lossless, first = "subwords", True, len(_RESERVED)

    def __init__(self, vocabulary: Iterable[str] = (), pointers: int = 0) -> None:
        super().__init__(vocabulary, pointers)
        # These scores choose the split with the fewest pieces, and then with the commonest.
        pieces = enumerate([*_RESERVED, *self.vocabulary], 1)
        scored = [(piece, -100 - math.log(rank)) for rank, piece in pieces]
        self._model = tokenizers.models.Unigram(scored, self.unknown, byte_fallback=True)
        self._bytes = [b"", b"", *(bytes([byte]) for byte in range(256))]
        self._bytes += [piece.encode() for piece in self.vocabulary]

    @staticmethod
    def split(text: str) -> list[str]:
        """A chunk is a run of letters or of other characters, with the space before it."""
        text = normalize(text)
        # With a space before it, the first word has the same tokens as it has later in a caption.
        return _CHUNK.findall(text if UNSPACED.match(text) else f" {text}")

    @staticmethod
    def learn(chunks: Mapping[str, int], min_count: int) -> list[str]:
        """Keep every character, and the byte-pair encoding's pieces that are used often enough.

        Most of its other pieces are only steps towards longer ones, and would widen the output
        layer for nothing.
        """
        encoding = tokenizers.Tokenizer(tokenizers.models.BPE())
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=MOST_PIECES, min_frequency=min_count, show_progress=False
        )
        encoding.train_from_iterator(Counter(chunks).elements(), trainer)
        uses: Counter[str] = Counter()
        for chunk, count in chunks.items():
            for piece in encoding.model.tokenize(chunk):
                uses[piece.value] += count
        kept = {chunk for chunk, count in chunks.items() if count >= min_count} & uses.keys()
        kept |= {piece for piece in uses if uses[piece] >= FRAGMENT_RATIO * min_count}
        kept.update(*chunks)
        return sorted(kept, key=lambda piece: (-uses[piece], piece))

    def encode_chunk(self, chunk: str) -> list[int]:
        return [piece.id for piece in self._model.tokenize(chunk)]

    def decode(self, tokens: Sequence[int]) -> str:
        return normalize(b"".join(self._bytes[token] for token in tokens).decode())

    def role(self, entry: str) -> Role:
        """A word is what lies between spaces, if it has a letter, a digit or a symbol."""
        return Role(
            letters=regex.sub(r"[ \p{P}]", "", entry).casefold(),
            counts=bool(regex.search(r"[\p{L}\p{N}\p{S}]", entry)),
            spaced=entry.startswith(" "),
            alone=bool(UNSPACED.search(entry)),
        )

    def token_limit(self, max_length: int) -> int:
        return 3 * max_length + 12
