"""The two losses: cross-entropy, and self-critical training (Rennie et al., 2017).

Shapes: B images, K samples per image, P steps of all captions, V tokens.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from caption.decoding.beam import beam_search
from caption.decoding.rules import MOST_HYPOTHESES, DecodingConfig, Hypothesis
from caption.decoding.sampling import sample
from caption.models.batches import TRAINING_MULTIPLE, CaptionBatch, to_device
from caption.models.interface import Captioner
from caption.speed.cross_entropy import cross_entropy
from caption.text.pointers import spell
from caption.training.corpus import EncodedCorpus
from caption.training.loading import Batch
from caption.training.microbatches import Microbatch
from caption.training.reward import Reward
from multiview_core.errors import InputError
from multiview_core.settings import checks

Measures = dict[str, Tensor]
"""Scalars to log, of which `loss` is the one to minimise."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """The measures of one microbatch, as means over its tokens or over its images."""

    tokens: int
    per_token: Measures
    per_image: Measures = field(default_factory=dict)


Objective = Callable[[Captioner, Batch, int], Outcome]
"""A loss. Its number seeds what is sampled, and all microbatches of a batch share it."""


@dataclass(frozen=True)
class SelfCriticalConfig:
    self_critical_epochs: int = 0
    """These epochs start from the best model of the cross-entropy epochs."""
    self_critical_rate: float = 1e-5
    samples: int = 5
    """The number of captions that are sampled for each image."""
    sampler: Literal["random", "beam"] = "random"
    """Draw samples at random, or take beam search's best (Cornia et al., 2020). A model that
    was trained with label smoothing draws many stray words, and needs `beam`."""
    baseline: Literal["greedy", "mean"] = "greedy"
    """A sample is rewarded for beating the greedy caption, or the mean of the other samples."""

    def __post_init__(self) -> None:
        checks.at_least(self, 0, "self_critical_epochs", "self_critical_rate")
        checks.at_least(self, 1, "samples")
        checks.at_most(self, MOST_HYPOTHESES, "samples")
        if self.baseline == "mean" and self.samples < 2:
            raise InputError("baseline=mean needs samples of at least 2.")


@dataclass(frozen=True)
class CrossEntropy:
    label_smoothing: float

    def __call__(self, network: Captioner, batch: Batch, seed: int) -> Outcome:
        network.train()
        scored = network.score(network.encode(batch.views), batch.captions)
        loss = cross_entropy(scored.logits, batch.captions.targets, self.label_smoothing).mean()
        losses = {"loss": sum(scored.losses.values(), loss), **scored.losses}
        return Outcome(len(batch.captions.targets), losses)


class SelfCritical:
    def __init__(
        self, config: SelfCriticalConfig, corpus: EncodedCorpus, decoding: DecodingConfig
    ) -> None:
        self.config, self.reward, self.tokenizer = config, Reward(corpus), corpus.tokenizer
        self.decoding = DecodingConfig(beam=1, max_length=decoding.max_length)
        self.beam = replace(decoding, beam=config.samples)

    def __call__(self, network: Captioner, batch: Batch, seed: int) -> Outcome:
        # Dropout is off, so that the captions are scored by the policy that sampled them. Only
        # dropout: cuDNN has no backward pass for an LSTM in evaluation mode.
        network.eval()
        for module in network.modules():
            if isinstance(module, torch.nn.RNNBase):
                module.train()
        encoded, device = network.encode(batch.views), batch.captions.targets.device
        count = self.config.samples
        with torch.no_grad():
            written = self.write(network, encoded, batch.microbatch, seed, device)
        samples = [captions[:count] for captions in written]
        rewards, baselines = np.hsplit(self._rewards(batch, written), [count])
        if self.config.baseline == "mean":
            baselines = (rewards.sum(axis=1, keepdims=True) - rewards) / (count - 1)
        torch.clear_autocast_cache()  # weights that were cast without gradients would get none
        advantages = torch.tensor(rewards - baselines, dtype=torch.float32, device=device)

        tokenizer = self.tokenizer
        targets = [[caption.targets(tokenizer) for caption in row] for row in samples]
        captions = to_device(
            CaptionBatch.of(targets, tokenizer.boundary, TRAINING_MULTIPLE), device
        )
        scored = network.score(encoded, captions)
        logits = scored.logits.detach()  # what sampling forbids gets no gradient in any case
        logits[:, tokenizer.unwritten] = -torch.inf
        logits[:, tokenizer.boundary].masked_fill_(captions.position == 0, -torch.inf)
        surprise = cross_entropy(scored.logits, captions.targets)
        loss = (surprise * advantages.flatten()[captions.caption_of]).mean()
        reward = torch.tensor(rewards.mean(), dtype=torch.float32, device=device)
        losses = {"loss": sum(scored.losses.values(), loss), **scored.losses}
        return Outcome(len(captions.targets), losses, {"reward": reward})

    def _rewards(self, batch: Batch, written: list[list[Hypothesis]]) -> np.ndarray:
        if self.tokenizer.pointers:
            written = [
                [one._replace(tokens=spell(self.tokenizer, one.tokens, names)) for one in captions]
                for captions, names in zip(written, batch.names, strict=True)
            ]
        return self.reward(batch.microbatch.images, written)

    def write(
        self,
        network: Captioner,
        encoded: Any,
        microbatch: Microbatch,
        seed: int,
        device: torch.device,
    ) -> list[list[Hypothesis]]:
        """Return each image's samples, and then its greedy caption if that is the baseline."""
        images, count, tokenizer = len(microbatch.images), self.config.samples, self.tokenizer
        steps, greedy = self.decoding.steps(tokenizer), self.config.baseline == "greedy"
        if self.config.sampler == "random":
            generator = torch.Generator(device).manual_seed(seed)
            draws = torch.rand(
                len(microbatch.whole), count, steps, generator=generator, device=device
            )
            draws = F.pad(draws[microbatch.rows], (0, 0, 0, int(greedy)))
            decoder = network.start(encoded, count + greedy, steps)
            return sample(decoder, tokenizer, draws, self.decoding, greedy=greedy)
        decoder = network.start(encoded, count, steps)
        found = beam_search(decoder, tokenizer, images, self.beam, device, count)
        found = [(captions * count)[:count] for captions in found]  # a beam may find fewer
        if not greedy:
            return found
        best = beam_search(
            network.start(encoded, 1, steps), tokenizer, images, self.decoding, device
        )
        return [captions + one for captions, one in zip(found, best, strict=True)]
