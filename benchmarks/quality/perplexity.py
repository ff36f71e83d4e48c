"""The perplexity of a split's references, as validation gives it, for a model or an ensemble."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.quality.experiment import Experiment
from caption.saving.saved_model import SavedModel
from caption.training.corpus import Corpus
from caption.training.loading import Loader
from caption.training.microbatches import Microbatch
from caption.training.validation import BATCH_SIZE
from pipelines import FeatureStore

CPU = torch.device("cpu")


def perplexity(experiment: Experiment, models: Sequence[Path], split: str) -> float:
    images = experiment.images(split)
    loaded = [SavedModel.load(model, CPU) for model in models]
    corpus = Corpus(images, images, type(loaded[0].spec.tokenizer))
    each = [_probabilities(model, FeatureStore(experiment.features), corpus) for model in loaded]
    return math.exp(-torch.stack(each).mean(dim=0).log().mean())


@torch.inference_mode()
def _probabilities(model: SavedModel, store: FeatureStore, corpus: Corpus) -> torch.Tensor:
    """Of each token."""
    loader = Loader(store, corpus.encoded(model.spec.tokenizer), model.spec, CPU)
    images, found = np.arange(len(corpus)), []
    plan = (
        [Microbatch(images, slice(start, start + BATCH_SIZE))] for start in images[::BATCH_SIZE]
    )
    for (batch,) in loader.batches(plan):
        logits = model.network.score(model.network.encode(batch.views), batch.captions).logits
        found.append(logits.softmax(-1).gather(1, batch.captions.targets[:, None]))
    return torch.cat(found)
