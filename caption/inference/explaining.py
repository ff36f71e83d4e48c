"""An image's caption, with the attention that its model paid while writing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import torch

from caption.decoding.rules import DecodingConfig
from caption.inference.writer import CaptionWriter, SamplingOptions
from caption.models.batches import CaptionBatch, to_device
from caption.models.interface import WINDOW, Maps
from caption.text.pointers import spell_each
from caption.text.tokenizer import Tokenizer
from extract.store.record import Record
from multiview_core.errors import InputError
from multiview_core.speed.hardware import autocast

_KINDS_FROM_WORDS = "words", "guided", "added:", "names", WINDOW


@dataclass(frozen=True, eq=False)
class Explanation:
    words: list[str]
    """The caption cut into whole words, each with its punctuation and any space before it. A name
    that the model pointed at is one word."""
    score: float
    """The caption's log-probability."""
    finished: bool
    """Whether the model ended the caption, which took one more step than it has words."""
    boxes: np.ndarray
    """[regions, 4], x1, y1, x2, y2 of the first view's regions as fractions of the image. A summary
    of the image comes first, if the model reads one, and has the whole image as its box."""
    names: list[str]
    """The names that the model could point at, which are the keys of the map `names`."""
    pointers: dict[int, int]
    """For each word that is a pointer, by its place in `words`, the name's place in `names`."""
    maps: dict[str, dict[int, np.ndarray]]
    """[queries, keys] by kind (as in `Maps`) and block, averaged over heads. As a query, step t
    writes word t. As a key, it is what that step read: the start, or word t - 1. A word of several
    tokens has their mean as a query, and their sum as a key."""
    windows: np.ndarray | None
    """[steps, 8], as in `WINDOW`, for a model that moves one."""

    @property
    def weights(self) -> np.ndarray:
        """[words, regions], each word's attention to `boxes` in the decoder's last block."""
        if not (blocks := self.maps.get("guided")):
            raise InputError("This model's architecture gives no attention from words to regions.")
        return blocks[max(blocks)][: len(self.words)]


@torch.inference_mode()
def explain(
    writer: CaptionWriter, records: Mapping[str, Record], config: DecodingConfig
) -> Explanation:
    """Search for the best caption of the writer's one model, then score it to get the maps."""
    (network,), tokenizer = writer.networks, writer.tokenizer
    (best, *_), names = writer.find([[records]], config, SamplingOptions())[0]
    (views,), _ = writer.views([[records]])
    caption = CaptionBatch.of([[best.targets(tokenizer)]], tokenizer.boundary)
    by_token: Maps = {}
    with autocast(writer.device, writer.dtype):
        encoded = network.encode(to_device(views, writer.device), by_token)
        network.score(encoded, to_device(caption, writer.device), by_token)

    bounds = _word_bounds(tokenizer, best.tokens)
    maps = _by_word(by_token, np.diff([*bounds, *[bounds[-1] + 1] * best.finished]))
    spelt = spell_each(tokenizer, best.tokens, names)
    texts = [tokenizer.decode(list(chain(*spelt[:bound]))) for bound in bounds]
    pointers = {
        word: token - len(tokenizer)
        for word, (start, end) in enumerate(pairwise(bounds))
        for token in best.tokens[start:end]
        if token >= len(tokenizer)
    }
    return Explanation(
        words=[longer[len(shorter) :] for shorter, longer in pairwise(texts)],
        score=best.log_probability,
        finished=best.finished,
        boxes=views[0].boxes.numpy(),
        names=names,
        pointers=pointers,
        windows=maps.pop(WINDOW, {}).get(0),
        maps=maps,
    )


def _by_word(by_token: Maps, sizes: np.ndarray) -> dict[str, dict[int, np.ndarray]]:
    """Average the maps over heads, and merge the steps of words that have `sizes` tokens."""
    written = np.eye(len(sizes)).repeat(sizes, axis=1)  # [words, steps]
    read = np.pad(written, ((1, 0), (1, 0)))[:-1, :-1]
    read[0, 0] = 1
    maps: dict[str, dict[int, np.ndarray]] = {}
    for (kind, block), heads in by_token.items():
        weights = heads[0].float().mean(dim=0).cpu().numpy()
        if kind.startswith(_KINDS_FROM_WORDS):
            weights = written @ weights / sizes[:, None]
        maps.setdefault(kind, {})[block] = weights @ read.T if kind == "words" else weights
    return maps


def _word_bounds(tokenizer: Tokenizer, tokens: list[int]) -> list[int]:
    """Return where each word begins, with its opening punctuation, and where the last one ends."""
    bounds = [0]
    for previous, start in pairwise(tokenizer.word_starts(tokens)):
        spaces = (at for at in range(start, previous, -1) if tokenizer.roles[tokens[at]].spaced)
        bounds.append(next(spaces, start))
    return [*bounds, len(tokens)]
