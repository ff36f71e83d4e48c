"""An image's caption, with the attention that its model paid while writing it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from caption.batches import CaptionBatch, to_device
from caption.captioning import CaptionWriter, SamplingOptions
from caption.decoding.rules import DecodingConfig
from caption.models.interface import WINDOW, Maps
from caption.precision import autocast
from caption.text.vocabulary import BOUNDARY
from extract.store.record import Record


@dataclass(frozen=True, eq=False)
class Explanation:
    words: list[str]
    score: float
    """The caption's log-probability."""
    finished: bool
    """Whether the model ended the caption, which took one more step than it has words."""
    maps: dict[str, dict[int, np.ndarray]]
    """[queries, keys] by kind (as in `Maps`) and block, averaged over heads. As a query, step t
    writes word t. As a key, it is the token that it read: the start, or word t - 1."""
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
    caption = to_device(CaptionBatch.of([[best.words + [BOUNDARY] * best.finished]]), writer.device)
    found: Maps = {}
    with autocast(writer.device, writer.dtype):
        network.score(network.encode(views, found), caption, found)
    maps: dict[str, dict[int, np.ndarray]] = {}
    for (kind, block), weights in found.items():
        maps.setdefault(kind, {})[block] = weights[0].float().mean(dim=0).cpu().numpy()
    windows = maps.pop(WINDOW, {}).get(0)
    words = writer.vocabulary.spell(best.words)
    return Explanation(words, best.log_probability, best.finished, maps, windows)
