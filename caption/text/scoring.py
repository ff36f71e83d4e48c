"""The words that scores compare: the Penn Treebank's for English, extended to every script."""

import logging
import unicodedata
from collections.abc import Iterable

import regex

from caption.text import treebank
from caption.text.scripts import UNSPACED

log = logging.getLogger(__name__)

# The exceptions are signs that English text uses, and that pycocoevalcap counts as words.
_PUNCTUATION = regex.compile(r"[\p{P}--[\p{ASCII}§¶†‡•‰′″]]+", regex.V1)


def tokenize(text: str) -> list[str]:
    """Return a caption's words, in lower case and without punctuation.

    In a script without spaces, each character is a word.
    """
    if text.isascii():
        return treebank.tokenize(text)
    words = treebank.tokenize(UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", text)))
    # Unicode lowers the Turkish İ to an i with a second dot.
    return [word.replace("i\u0307", "i") for word in words if not _PUNCTUATION.fullmatch(word)]


def announce_unspaced(captions: Iterable[str]) -> None:
    """Log that some of these captions are scored by character, if any are."""
    if count := sum(1 for text in captions if UNSPACED.search(text)):
        log.info(
            "%s reference captions are in a script without spaces, which is scored by character.",
            f"{count:,}",
        )
