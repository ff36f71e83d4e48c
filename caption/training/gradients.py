"""The gradient of a whole batch, from microbatches that run in turn and on several processes.

A loss is a mean per token, so a microbatch weighs as much as its share of the batch's tokens.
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
        """Prepare one phase. DDP fixes which parameters are trained when it is built."""
        self.scaler, self.dtype, self.processes = scaler, dtype, processes
        self.device = network.embedding.weight.device
        self.module: nn.Module = _Pass(network, objective)
        self._unshared = nullcontext
        if processes.size > 1:
            self.module = DistributedDataParallel(
                self.module,
                process_group=processes.group_for(self.device),
                gradient_as_bucket_view=True,
                broadcast_buffers=False,  # none of them changes
            )
            self._unshared = self.module.no_sync  # type: ignore[assignment]

    def __call__(self, batches: Sequence[Batch], seed: Sequence[int]) -> Measures:
        """Fill each parameter's `grad`, and return the measures of the whole batch."""
        *earlier, last = batches
        outcomes, guess = [], 0
        with self.processes.sync_errors() as tokens:
            for batch in earlier:
                with self._unshared():
                    outcomes.append(outcome := self._forward(batch, seed))
                    # How many tokens the later microbatches will sample is not known yet. A guess
                    # keeps fp16 in its range, and is corrected below.
                    guess = guess or outcome.tokens * len(batches)
                    self._backward(outcome, outcome.tokens / guess)
            outcomes.append(outcome := self._forward(last, seed))
            tokens.count = sum(outcome.tokens for outcome in outcomes) * last.microbatch.counts
        per_process = tokens.count / self.processes.size  # DDP takes the mean over processes
        if earlier:
            gradients = [p.grad for p in self.module.parameters() if p.grad is not None]
            torch._foreach_mul_(gradients, guess / per_process)
        self._backward(outcome, outcome.tokens * last.microbatch.counts / per_process)
        return self._measures(batches, outcomes, tokens.count)

    def _forward(self, batch: Batch, seed: Sequence[int]) -> Outcome:
        # Each microbatch has its own dropout. The first one's seed is the batch's.
        seeds = np.random.SeedSequence(seed).generate_state(batch.microbatch.rows.start + 1)
        _seed_device(self.device, int(seeds[-1]))
        with autocast(self.device, self.dtype):
            return self.module(batch, int(seeds[0]))

    def _backward(self, outcome: Outcome, weight: float) -> None:
        loss = outcome.per_token["loss"]
        self.scaler.scale(loss if weight == 1 else loss * weight).backward()

    @torch.no_grad()
    def _measures(
        self, batches: Sequence[Batch], outcomes: Sequence[Outcome], tokens: int
    ) -> Measures:
        if len(outcomes) == self.processes.size == 1:
            measures = outcomes[0].per_token | outcomes[0].per_image
            return {name: value.detach() for name, value in measures.items()}
        shares = []
        for batch, outcome in zip(batches, outcomes, strict=True):
            microbatch = batch.microbatch
            by_tokens, by_images = (
                outcome.tokens / tokens,
                len(microbatch.images) / len(microbatch.whole),
            )
            share = [value.float() * by_tokens for value in outcome.per_token.values()]
            share += [value.float() * by_images for value in outcome.per_image.values()]
            shares.append(torch.stack(share) * microbatch.counts)
        sums = torch.stack(shares).sum(dim=0)
        if self.processes.size > 1:
            dist.all_reduce(sums, group=self.processes.group_for(self.device))
        return dict(zip([*outcome.per_token, *outcome.per_image], sums, strict=True))
