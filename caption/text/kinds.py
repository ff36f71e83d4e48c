"""The kinds of tokenizer, by the names that settings and saved models use."""

from caption.text.subwords import Subwords
from caption.text.tokenizer import Tokenizer
from caption.text.words import Words

TOKENIZERS: dict[str, type[Tokenizer]] = {Words.kind: Words, Subwords.kind: Subwords}
