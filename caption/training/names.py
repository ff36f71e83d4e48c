"""The names that a run's model can point at."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from caption.models.names import POINTERS, Names, prompt
from caption.saving.saved_model import SavedModel
from caption.text.scripts import UNSPACED
from multiview_core.errors import InputError

log = logging.getLogger(__name__)

MOST_NEW_WORDS = 1000
"""Fine-tuning makes names of at most this many words, since each costs a pass of the text tower."""


def learn_names(
    given: Sequence[str],
    chunks: Mapping[str, int],
    initial: SavedModel | None,
    embed: Callable[[Sequence[str]], np.ndarray],
) -> Names:
    """Return the initial model's names, the `given` ones, and the new words among `chunks`.

    A word is new if the initial model can write it neither as one token nor by a pointer. One that
    is no noun does no harm, because a photo is only offered the names that are near it.
    """
    names = initial.spec.names if initial else Names()
    vocabulary = initial.spec.tokenizer.vocabulary if initial else []
    known = [*names.texts, *given, *(entry for entry in vocabulary if entry.startswith(" "))]
    folded = {entry.strip().casefold() for entry in known}
    words = Counter[str]()
    for chunk, count in chunks.items():
        word = chunk.strip()
        if word.isalpha() and len(word) > 2 and not UNSPACED.search(word):
            words[word] += count * (word.casefold() not in folded)
    # Where a word comes in several cases, the commonest is last, and so is the one that stays.
    new = [word for word, _ in reversed((+words).most_common(MOST_NEW_WORDS))]
    if new:
        log.info("Adding %d new words of the captions to the model's names.", len(new))
    if added := [*new, *given]:
        names = names.extended(added, embed([prompt(name) for name in added]))
    if len(names.texts) < POINTERS:
        raise InputError(
            f"--names gives {len(names.texts)} names, and a model needs at least {POINTERS}. To "
            "add a few to general's, use --init general."
        )
    return names
