"""The gradient of a whole batch, from parts that run one after another and on several processes.

A loss is a mean per word, so a part weighs as much as its share of the batch's words.
"""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from caption.models.interface import Captioner
from caption.training.distributed import ProcessGroup
from caption.training.loading import Batch
from caption.training.objectives import Measures, Objective, Outcome
from multiview_core.speed.hardware import autocast


class _Pass(nn.Module):
    """DDP wraps a `forward`, which a captioner lacks: here it is the whole objective."""

    def __init__(self, network: Captioner, objective: Objective) -> None:
        super().__init__()
        self.network, self.objective = network, objective

    def forward(self, batch: Batch, seed: int) -> Outcome:
        return self.objective(self.network, batch, seed)


def _seed_device(device: torch.device, seed: int) -> None:
    """Seed this device's generator alone, where `torch.manual_seed` would seed every GPU's."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    else:
        (torch.mps if device.type == "mps" else torch.default_generator).manual_seed(seed)


class Gradients:
    def __init__(
        self,
        network: Captioner,
        objective: Objective,
        scaler: torch.amp.GradScaler,
        dtype: torch.dtype,
        processes: ProcessGroup,
    ) -> None:
        """For one phase: DDP fixes which parameters are trained when it is built."""
        self.scaler, self.dtype, self.processes = scaler, dtype, processes
        self.device = network.embedding.weight.device
        self.module: nn.Module = _Pass(network, objective)
        self._unshared = nullcontext
        if processes.size > 1:
            self.module = DistributedDataParallel(
                self.module,
                process_group=processes.group_for(self.device),
                gradient_as_bucket_view=True,
            )
            self._unshared = self.module.no_sync  # type: ignore[assignment]

    def __call__(self, batches: Sequence[Batch], seed: Sequence[int]) -> Measures:
        """Fill each parameter's `grad`, and give the measures of the whole batch."""
        *earlier, last = batches
        outcomes, guess = [], 0
        with self.processes.together() as words:
            for batch in earlier:
                with self._unshared():
                    outcomes.append(outcome := self._forward(batch, seed))
                    # How many words the later parts will sample is not known yet. A guess keeps
                    # fp16 in its range, and is corrected below.
                    guess = guess or outcome.words * len(batches)
                    self._backward(outcome, outcome.words / guess)
            outcomes.append(outcome := self._forward(last, seed))
            words.count = sum(outcome.words for outcome in outcomes) * last.part.counts
        per_process = words.count / self.processes.size  # DDP takes the mean over processes
        if earlier:
            gradients = [p.grad for p in self.module.parameters() if p.grad is not None]
            torch._foreach_mul_(gradients, guess / per_process)
        self._backward(outcome, outcome.words * last.part.counts / per_process)
        return self._measures(batches, outcomes, words.count)

    def _forward(self, batch: Batch, seed: Sequence[int]) -> Outcome:
        # Each part has its own dropout. The first one's seed is the batch's.
        seeds = np.random.SeedSequence(seed).generate_state(batch.part.rows.start + 1)
        _seed_device(self.device, int(seeds[-1]))
        with autocast(self.device, self.dtype):
            return self.module(batch, int(seeds[0]))

    def _backward(self, outcome: Outcome, weight: float) -> None:
        loss = outcome.per_word["loss"]
        self.scaler.scale(loss if weight == 1 else loss * weight).backward()

    @torch.no_grad()
    def _measures(
        self, batches: Sequence[Batch], outcomes: Sequence[Outcome], words: int
    ) -> Measures:
        if len(outcomes) == self.processes.size == 1:
            measures = outcomes[0].per_word | outcomes[0].per_image
            return {name: value.detach() for name, value in measures.items()}
        shares = []
        for batch, outcome in zip(batches, outcomes, strict=True):
            part = batch.part
            by_words, by_images = outcome.words / words, len(part.images) / len(part.whole)
            share = [value.float() * by_words for value in outcome.per_word.values()]
            share += [value.float() * by_images for value in outcome.per_image.values()]
            shares.append(torch.stack(share) * part.counts)
        sums = torch.stack(shares).sum(dim=0)
        if self.processes.size > 1:
            dist.all_reduce(sums, group=self.processes.group_for(self.device))
        return dict(zip([*outcome.per_word, *outcome.per_image], sums, strict=True))
