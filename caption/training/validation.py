"""Scoring a captioner on the validation split."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from caption.decoding.beam import beam_search
from caption.metrics.cider import CiderD
from caption.models.interface import Captioner
from caption.training.loading import Loader
from extract.store.progress import track

BATCH_SIZE = 32


class Validator:
    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.cider = CiderD([loader.corpus.references(i) for i in range(len(loader.corpus))])

    @torch.no_grad()
    def __call__(self, network: Captioner) -> dict[str, float]:
        """CIDEr (×100) of beam search's captions, and the references' loss per token."""
        network.eval()
        config, images = self.loader.spec.decoding, np.arange(len(self.loader.corpus))
        plan = [(images[i : i + BATCH_SIZE], ()) for i in range(0, len(images), BATCH_SIZE)]
        captions, loss, tokens = [], 0.0, 0
        with track("Validating", len(images)) as advance:
            for batch in self.loader.batches(plan):
                encoded, targets = network.encode(batch.views), batch.captions.targets
                logits = network.score(encoded, batch.captions).logits
                loss += F.cross_entropy(logits.float(), targets, reduction="sum").item()
                tokens += len(targets)
                if not math.isfinite(loss):
                    raise FloatingPointError
                decoder = network.start(encoded, config.beam, config.max_length + 1)
                found = beam_search(decoder, len(batch.images), config, self.loader.device)
                captions += [best.words for best, *_ in found]
                advance(len(batch.images))
        return {
            "CIDEr": 100 * float(self.cider.score(captions, images).mean()),
            "val_loss": loss / tokens,
            "perplexity": math.exp(min(loss / tokens, 700)),
        }
