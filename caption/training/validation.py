"""Scoring a captioner on the validation split."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F

from caption.decoding.beam import beam_search
from caption.metrics import Words
from caption.metrics.cider import CiderD
from caption.models.interface import Captioner
from caption.text.pointers import spell
from caption.text.scoring import tokenize
from caption.training.distributed import ProcessGroup
from caption.training.loading import Batch, Loader
from caption.training.microbatches import Microbatch
from multiview_core.jobs.progress import track

BATCH_SIZE = 32

Result = TypeVar("Result")


class Validator:
    def __init__(self, loader: Loader, processes: ProcessGroup) -> None:
        """The processes take the batches in turn, and all get the same scores."""
        self.loader, self.processes = loader, processes
        self.images = np.arange(len(loader.corpus))
        self.cider = CiderD([loader.corpus.references(i) for i in range(len(self.images))])

    def __call__(self, network: Captioner, check_stop: Callable[[], None]) -> dict[str, float]:
        """Return the CIDEr (×100) of beam search, and the references' loss per token."""

        def score(batch: Batch) -> tuple[list[Words], float, int]:
            check_stop()
            encoded, targets = network.encode(batch.views), batch.captions.targets
            logits = network.score(encoded, batch.captions).logits
            loss = F.cross_entropy(logits.float(), targets, reduction="sum").item()
            if not math.isfinite(loss):
                raise FloatingPointError
            return self._caption(network, encoded, batch), loss, len(targets)

        network.eval()
        captions, losses, tokens = zip(*self._map_batches(score), strict=True)
        loss = sum(losses) / sum(tokens)
        return {
            "CIDEr": float(self._cider(captions).mean()),
            "val_loss": loss,
            "perplexity": math.exp(min(loss, 700)),
        }

    def cider_per_image(self, network: Captioner) -> np.ndarray:
        """Return each image's CIDEr (×100). The network need not know the references' tokens."""
        network.eval()
        return self._cider(
            self._map_batches(
                lambda batch: self._caption(network, network.encode(batch.views), batch)
            )
        )

    @torch.no_grad()
    def _map_batches(self, function: Callable[[Batch], Result]) -> list[Result]:
        """Return the result for every batch in order, whichever process computed it."""
        processes, images = self.processes, self.images
        starts = range(0, len(images), BATCH_SIZE)[processes.rank :: processes.size]
        plan = [[Microbatch(images, slice(start, start + BATCH_SIZE))] for start in starts]
        results = {}
        with (
            processes.sync_errors(),
            track("Validating", len(images)) as advance,
            closing(self.loader.batches(plan)) as batches,
        ):
            for start, (batch,) in zip(starts, batches, strict=True):
                results[start] = function(batch)
                advance(min(BATCH_SIZE * processes.size, len(images) - start))
        for share in processes.gather(results):
            results |= share
        return [results[start] for start in sorted(results)]

    def _caption(self, network: Captioner, encoded: Any, batch: Batch) -> list[Words]:
        config, tokenizer = self.loader.spec.decoding, self.loader.spec.tokenizer
        decoder = network.start(encoded, config.beam, config.steps(tokenizer))
        found = beam_search(
            decoder, tokenizer, len(batch.microbatch.images), config, self.loader.device
        )
        return [
            tokenize(tokenizer.decode(spell(tokenizer, best.tokens, names)))
            for (best, *_), names in zip(found, batch.names, strict=True)
        ]

    def _cider(self, batches: Iterable[list[Words]]) -> np.ndarray:
        return 100 * self.cider.score(list(chain.from_iterable(batches)), self.images)
