"""Fitting a run to its captions: the vocabulary, its word vectors, and the length limit."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from caption.saving.saved_model import SavedModel
from caption.text.glove import read_glove
from caption.text.kinds import TOKENIZERS
from caption.text.scripts import UNSPACED
from caption.text.tokenizer import Tokenizer
from caption.training.corpus import Corpus, EncodedCorpus
from caption.training.presets import PRESETS
from caption.training.settings import Settings
from multiview_core.errors import InputError

log = logging.getLogger(__name__)

FITTED_SHARE, LONGEST_FITTED = 0.999, 256
LONGEST_UNSPACED_WORD = 6
"""Few words of Chinese, Japanese or Thai have more characters, and most phrases do."""

Vectors = dict[str, np.ndarray]


def learn_tokenizer(
    corpus: Corpus,
    settings: Settings,
    glove: Path | None,
    initial: SavedModel | None,
    pointers: int = 0,
) -> tuple[Tokenizer, Vectors, Settings]:
    """Return the tokenizer, GloVe's vectors for its new words, and settings with their width."""
    config = settings.words
    known = initial.spec.tokenizer if initial else TOKENIZERS[config.tokenizer]()
    if not known.lossless and _has_unspaced_phrases(corpus.counts):
        raise InputError(
            "The captions are in a script without spaces, where tokenizer=words takes a whole "
            "phrase for one word. Put spaces between their words, or train a new model without "
            "GloVe and with --set tokenizer=subwords, as --config small does."
        )
    # Self-critical training alone would never sample a new token, so it adds none.
    learnt = known.learn(corpus.counts, config.min_count) if settings.training.epochs else []
    new = [entry for entry in learnt if entry not in known.numbers]
    vectors: Vectors = {}
    if glove:
        vectors, width = read_glove(glove, new)
        log.info("GloVe (%d-d) has %d of %d words.", width, len(vectors), len(new))
        if initial and width != settings.model.word_width:
            raise InputError(
                f"{glove} has vectors of width {width}, and {initial.path} was not trained with "
                "such vectors. Leave --glove out."
            )
        if config.glove_words_only:
            new = [word for word in new if word in vectors]
        settings = replace(settings, model=replace(settings.model, word_width=width))  # type: ignore[type-var]
    if not known.vocabulary and not new:
        raise InputError(
            f"No word is in the training captions {config.min_count} times"
            f"{' and in GloVe' if glove else ''}. Use --set min_count=1, or --config tiny."
        )
    if initial:
        old = len(known.vocabulary)
        log.info("Adding %d %s to the %d of %s.", len(new), known.kind, old, initial.path)
    return known.extended(new, pointers), vectors, settings


def _has_unspaced_phrases(counts: Mapping[str, int]) -> bool:
    """Tell whether a script without spaces is mostly in phrases, which are over 1% of the text."""
    lengths, uses = np.array([len(UNSPACED.findall(word)) for word in counts]), [*counts.values()]
    in_phrases = (lengths * (lengths > LONGEST_UNSPACED_WORD)) @ uses
    return bool(in_phrases > max(lengths @ uses / 2, np.dot([*map(len, counts)], uses) / 100))


def limit_length(corpus: EncodedCorpus, settings: Settings, preset: str | None) -> Settings:
    """Fit `max_length` to the captions unless `preset` is None, and warn of any cut."""
    lengths, max_length = corpus.lengths(), settings.decoding.max_length
    if preset:
        fitted = min(int(np.quantile(lengths, FITTED_SHARE, method="higher")), LONGEST_FITTED)
        max_length = max(fitted, max_length, PRESETS[preset].get("max_length", 0))
    if cut := int((lengths > max_length).sum()):
        log.warning(
            "%s of %s training captions are longer than max_length=%d, and are cut. To keep them "
            "whole, use --set max_length=%d.",
            *(f"{cut:,}", f"{len(lengths):,}", max_length, lengths.max()),
        )
    return replace(settings, decoding=replace(settings.decoding, max_length=max_length))
