"""Facts about writing systems that the tokenizers and the scores share."""

import unicodedata

import regex

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Bopomofo", "Yi", "Tibetan", "Javanese", "Balinese")
_NAMED = "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS)
# The line-breaking class SA holds Thai, Lao, Khmer, Myanmar and the Tai scripts.
_UNSPACED_LETTER = rf"[[{_NAMED}\p{{lb=SA}}]&&[\p{{Lo}}\p{{Lm}}\p{{Nl}}]--\p{{scx=Latin}}]"

UNSPACED = regex.compile(rf"{_UNSPACED_LETTER}\p{{M}}*", regex.V1)
"""One character, with its marks, of a script that puts no spaces between words."""
LETTERS = regex.compile(
    rf"{UNSPACED.pattern}|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED_LETTER}]+", regex.V1
)
"""A run of letters and digits, or one character of a script without spaces."""
_SURROGATE = regex.compile(r"\p{Cs}")


def normalize(text: str) -> str:
    """Compose accents (NFC), and turn every run of white space into one space."""
    text = _SURROGATE.sub(" ", text)  # half of an emoji, in JSON that was cut, is no text
    return " ".join(unicodedata.normalize("NFC", text).split())
