"""An image's caption, with the attention that its model paid while writing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from caption.decoding.rules import DecodingConfig
from caption.inference.writer import CaptionWriter, SamplingOptions
from caption.models.batches import CaptionBatch, to_device
from caption.models.interface import WINDOW, Maps
from caption.text.tokenizer import Tokenizer
from extract.store.record import Record
from multiview_core.speed.hardware import autocast


@dataclass(frozen=True, eq=False)
class Explanation:
    words: list[str]
    """The caption cut into whole words, each with its punctuation and any space before it."""
    score: float
    """The caption's log-probability."""
    finished: bool
    """Whether the model ended the caption, which took one more step than it has words."""
    maps: dict[str, dict[int, np.ndarray]]
    """[queries, keys] by kind (as in `Maps`) and block, averaged over heads. As a query, step t
    writes word t. As a key, it is what that step read: the start, or word t - 1. A word of several
    tokens has their mean as a query, and their sum as a key."""
    windows: np.ndarray | None = None
    """[steps, 8], as in `WINDOW`, for a model that moves one."""


@torch.inference_mode()
def explain(
    writer: CaptionWriter, records: Mapping[str, Record], config: DecodingConfig
) -> Explanation:
    """Search for the best caption of the writer's one model, then score it to get the maps."""
    (model,), (network,) = writer.models, writer.networks
    best = writer.search([[records]], config, SamplingOptions())[0][0]
    views = to_device(model.spec.inputs.batch([records]), writer.device)
    tokenizer = writer.tokenizer
    caption = CaptionBatch.of([[best.targets(tokenizer)]], tokenizer.boundary)
    found: Maps = {}
    with autocast(writer.device, writer.dtype):
        network.score(network.encode(views, found), to_device(caption, writer.device), found)
    bounds = _word_bounds(tokenizer, best.tokens)
    sizes = np.diff([*bounds, *[bounds[-1] + 1] * best.finished])
    written = np.eye(len(sizes)).repeat(sizes, axis=1)  # [words, steps]
    read = np.pad(written, ((1, 0), (1, 0)))[:-1, :-1]
    read[0, 0] = 1
    maps: dict[str, dict[int, np.ndarray]] = {}
    for (kind, block), heads in found.items():
        weights = heads[0].float().mean(dim=0).cpu().numpy()
        if kind in ("words", "guided", WINDOW):
            weights = written @ weights / sizes[:, None]
        maps.setdefault(kind, {})[block] = weights @ read.T if kind == "words" else weights
    windows = maps.pop(WINDOW, {}).get(0)
    texts = [tokenizer.decode(best.tokens[:bound]) for bound in bounds]
    words = [longer[len(shorter) :] for shorter, longer in pairwise(texts)]
    return Explanation(words, best.log_probability, best.finished, maps, windows)


def _word_bounds(tokenizer: Tokenizer, tokens: list[int]) -> list[int]:
    """Return where each word begins, with its opening punctuation, and where the last one ends."""
    bounds = [0]
    for previous, start in pairwise(tokenizer.word_starts(tokens)):
        spaces = (at for at in range(start, previous, -1) if tokenizer.roles[tokens[at]].spaced)
        bounds.append(next(spaces, start))
    return [*bounds, len(tokens)]
