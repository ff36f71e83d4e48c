"""The token whose vector is zero."""

from caption.text.tokenizer import Tokenizer

UNKNOWN = Tokenizer.unknown
