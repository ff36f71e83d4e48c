"""Making a few corrected captions stick, by moving the names in them toward their photos.

Steps that are large enough to teach the weights twenty captions also make them forget much else.
A name's vector matters only to the photos near it, and the model already points at the best names.

Shapes: N names, W width of a summary.
"""

from collections.abc import Sequence

import numpy as np

from caption.models.names import Names
from caption.text.scripts import LETTERS
from caption.text.tokenizer import Tokenizer

MARGIN = 0.05
"""A caption's rarest name comes to lead the photo's other names by this much cosine."""
MOST_MOVED = 2
"""The commoner names of a caption are mostly its setting, and stay where they are."""
PASSES = 3
"""A name that several photos share must suit them all, which takes a few rounds."""
LONGEST = 4
"""The most words of a name that is looked for in a caption."""


def move_names(
    names: Names, summaries: np.ndarray, captions: Sequence[str], tokenizer: Tokenizer
) -> Names:
    """Return the list in which each photo's nearest names are the rarest of its caption."""

    def rarity(row: int) -> int:  # the vocabulary has its commonest tokens first
        return tokenizer.numbers.get(f" {names.texts[row]}", len(tokenizer))

    directions, photos = _unit(names.vectors.numpy()), _unit(summaries)
    rows = {" ".join(_words(text)): row for row, text in enumerate(names.texts)}
    # What all the photos share would bring a name nearer to any other photo too.
    own = photos - photos.sum(axis=0) / (len(photos) + 1)
    for _ in range(PASSES):
        for photo, step, caption in zip(photos, own, captions, strict=True):
            named = sorted(_mentioned(caption, rows), key=rarity, reverse=True)[:MOST_MOVED]
            cosines = directions @ photo
            best_other = np.delete(cosines, named).max()
            for place, row in enumerate(named, 1):
                if (gap := best_other + MARGIN / place**2 - cosines[row]) > 0:
                    directions[row] = _unit(directions[row] + gap * step / max(step @ photo, 0.1))
    return Names().extended(names.texts, directions)


def _mentioned(caption: str, rows: dict[str, int]) -> list[int]:
    """Return the rows of the names in a caption. Of names that overlap, the longest counts."""
    words, found = _words(caption), []
    while words:
        size = next((n for n in range(LONGEST, 0, -1) if " ".join(words[:n]) in rows), 0)
        found += [rows[" ".join(words[:size])]] if size else []
        words = words[size or 1 :]
    return list(dict.fromkeys(found))


def _words(text: str) -> list[str]:
    return LETTERS.findall(text.casefold())


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
