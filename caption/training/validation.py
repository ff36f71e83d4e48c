"""Scoring a captioner on the validation split."""

import math
from collections.abc import Callable
from contextlib import closing

import numpy as np
import torch
import torch.nn.functional as F

from caption.decoding.beam import beam_search
from caption.metrics.cider import CiderD
from caption.models.interface import Captioner
from caption.text.scoring import tokenize
from caption.training.distributed import ProcessGroup
from caption.training.loading import Batch, Loader
from caption.training.microbatches import Microbatch
from multiview_core.jobs.progress import track

BATCH_SIZE = 32


class Validator:
    def __init__(self, loader: Loader, processes: ProcessGroup) -> None:
        """The processes take the batches in turn, and all get the same scores."""
        self.loader, self.processes = loader, processes
        self.cider = CiderD([loader.corpus.references(i) for i in range(len(loader.corpus))])

    @torch.no_grad()
    def __call__(self, network: Captioner, check_stop: Callable[[], None]) -> dict[str, float]:
        """Return the CIDEr (×100) of beam search, and the references' loss per token."""
        network.eval()
        processes, images = self.processes, np.arange(len(self.loader.corpus))
        starts = range(0, len(images), BATCH_SIZE)[processes.rank :: processes.size]
        plan = [[Microbatch(images, slice(start, start + BATCH_SIZE))] for start in starts]
        results = {}
        with (
            processes.together(),
            track("Validating", len(images)) as advance,
            closing(self.loader.batches(plan)) as batches,
        ):
            for start, (batch,) in zip(starts, batches, strict=True):
                check_stop()
                results[start] = self._score(network, batch)
                advance(min(BATCH_SIZE * processes.size, len(images) - start))
        for share in processes.gather(results):
            results |= share
        captions, loss, tokens = [], 0.0, 0
        for _, (found, batch_loss, batch_tokens) in sorted(results.items()):
            captions += found
            loss, tokens = loss + batch_loss, tokens + batch_tokens
        return {
            "CIDEr": 100 * float(self.cider.score(captions, images).mean()),
            "val_loss": loss / tokens,
            "perplexity": math.exp(min(loss / tokens, 700)),
        }

    def _score(self, network: Captioner, batch: Batch) -> tuple[list[list[str]], float, int]:
        """Return the captions' words, and the references' summed loss and number of tokens."""
        config, targets = self.loader.spec.decoding, batch.captions.targets
        encoded = network.encode(batch.views)
        logits = network.score(encoded, batch.captions).logits
        loss = F.cross_entropy(logits.float(), targets, reduction="sum").item()
        if not math.isfinite(loss):
            raise FloatingPointError
        tokenizer = self.loader.spec.tokenizer
        decoder = network.start(encoded, config.beam, config.steps(tokenizer))
        found = beam_search(
            decoder, tokenizer, len(batch.microbatch.images), config, self.loader.device
        )
        return [tokenize(tokenizer.decode(best.tokens)) for best, *_ in found], loss, len(targets)
