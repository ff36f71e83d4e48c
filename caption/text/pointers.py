"""Captions in which a pointer stands for one of the photo's names.

A pointer is a token that follows the vocabulary: token `len(tokenizer) + k` is the photo's name k.
A model chooses its article before it chooses the name, so it always writes "a" before a pointer,
and spelling the caption out gives every word the "a" or "an" that English needs.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise

from caption.text.tokenizer import Tokenizer

_VOWEL_SOUND = re.compile(
    r"(?i:(?!uni[^mn]|u[bkrst][aeiou]|u\b|eu|ewe|on(c?e)\b)[aeiouàâäéèêîô]|hour|heir|hono|x-)"
    r"|[FHLMNRSX][A-Z]{0,2}\b|8|1[18]\b"  # letters and numbers that are read out: SUV, 8 ball
)


def point(tokenizer: Tokenizer, tokens: list[int], names: Sequence[str]) -> list[int]:
    """Put a pointer wherever the tokens spell one of the names. The longest name wins."""
    present, articles = set(tokens), _articles(tokenizer)
    spellings = [(_encode(tokenizer, name), k) for k, name in enumerate(names, len(tokenizer))]
    spellings = [(spelling, k) for spelling, k in spellings if spelling[0] in present]
    tokens = list(tokens)
    for spelling, pointer in sorted(spellings, key=lambda pair: -len(pair[0])):
        for start in reversed(range(len(tokens))):
            end = start + len(spelling)
            if tokens[start:end] == spelling and not _continues_word(tokenizer, tokens[end:]):
                tokens[start:end] = [pointer]
                if start and tokens[start - 1] in articles:
                    tokens[start - 1] = articles[tokens[start - 1]][0]
    return tokens


def spell(tokenizer: Tokenizer, tokens: Sequence[int], names: Sequence[str]) -> list[int]:
    """Return the tokens with each pointer's name spelt out, ready for `tokenizer.decode`."""
    return list(chain.from_iterable(spell_each(tokenizer, tokens, names)))


def spell_each(
    tokenizer: Tokenizer, tokens: Sequence[int], names: Sequence[str]
) -> list[list[int]]:
    """Return what `spell` puts in the place of each token."""
    first, articles = len(tokenizer), _articles(tokenizer)
    spelt = [
        [token] if token < first else _encode(tokenizer, names[token - first]) for token in tokens
    ]
    for place, (token, following) in enumerate(pairwise(tokens)):
        # Later in a sentence, a capital A is a letter's name.
        if token in articles and (place == 0 or tokenizer.decode([token]).islower()):
            word = tokenizer.decode([*chain(*spelt[place + 1 : place + 4])])
            if following >= first or word[:1].islower():
                spelt[place] = [articles[token][takes_an(word)]]
    return spelt


def takes_an(name: str) -> bool:
    """Tell whether an English name begins with a vowel's sound."""
    return bool(_VOWEL_SOUND.match(name))


def _continues_word(tokenizer: Tokenizer, tokens: Sequence[int]) -> bool:
    if not tokens:
        return False
    role = tokenizer.roles[tokens[0]]
    return role.counts and not (role.spaced or role.alone)


@lru_cache(maxsize=2**16)
def _encode(tokenizer: Tokenizer, name: str) -> list[int]:
    return tokenizer.encode(name)


@lru_cache(maxsize=8)
def _articles(tokenizer: Tokenizer) -> dict[int, tuple[int, int]]:
    """Map each indefinite article to "a" and "an", if the model points and writes English."""
    numbers = tokenizer.numbers if tokenizer.pointers else {}
    pairs = [pair for pair in ((" a", " an"), (" A", " An")) if numbers.keys() >= {*pair, " the"}]
    return {numbers[word]: (numbers[a], numbers[an]) for a, an in pairs for word in (a, an)}
