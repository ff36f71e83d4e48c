"""From features to captions, with one saved model or an ensemble of them."""

import logging
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from caption.decoding.beam import beam_search
from caption.decoding.ensemble import EnsembleDecoder
from caption.decoding.rules import MOST_HYPOTHESES, DecodingConfig, Hypothesis
from caption.decoding.sampling import sample
from caption.decoding.workers import side_by_side
from caption.inference.device_check import check_device
from caption.models.batches import to_device
from caption.models.interface import Captioner
from caption.saving.saved_model import SavedModel
from caption.speed.inference import fast_copy
from extract.store.record import Record
from multiview_core.errors import InputError, JobError, is_out_of_memory
from multiview_core.settings import checks
from multiview_core.speed.hardware import autocast

log = logging.getLogger(__name__)

DEFAULT_TOP_P = 0.4

Features = Sequence[Mapping[str, Record]]
"""One image's records by view, for each model."""


@dataclass(frozen=True)
class Caption:
    text: str
    score: float
    """The log-probability that the model gives to this caption."""
    alternatives: tuple["Caption", ...] = ()
    """The runners-up, or the further samples, when more than one caption was asked for."""


@dataclass(frozen=True)
class SamplingOptions:
    """How many captions an image gets, and whether they are searched for or sampled."""

    n_best: int = 1
    sample: bool = False
    temperature: float = 1.0
    seed: int = 0
    top_p: float | None = None
    """Sampling draws from the likeliest tokens that have this much probability together."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "n_best")
        checks.at_most(self, MOST_HYPOTHESES, "n_best")
        checks.at_least(self, 0, "seed")
        checks.at_least(self, 1e-3, "temperature")
        if not self.sample and (self.temperature, self.seed, self.top_p) != (1, 0, None):
            raise InputError("--temperature, --top-p and --seed are for sampling. Add --sample.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise InputError(f"--top-p must be above 0 and at most 1, not {self.top_p}.")

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "SamplingOptions":
        """Build these options by removing them from `options`, where None means the default."""
        own = {field.name: options.pop(field.name, None) for field in fields(cls)}
        if own["sample"] and own["top_p"] is None:
            own["top_p"] = DEFAULT_TOP_P
        return cls(**{name: value for name, value in own.items() if value is not None})


class CaptionWriter:
    def __init__(
        self, models: Sequence[SavedModel], device: torch.device, dtype: torch.dtype
    ) -> None:
        check_device(device)
        self.models, self.device, self.dtype = models, device, dtype
        self.tokenizer = ours = models[0].spec.tokenizer
        self._most_images = sys.maxsize
        for model in models[1:]:
            theirs = model.spec.tokenizer
            if (theirs.kind, theirs.vocabulary) != (ours.kind, ours.vocabulary):
                sizes = " and ".join(f"{len(it.vocabulary):,} {it.kind}" for it in (ours, theirs))
                raise InputError(
                    f"{models[0].path} and {model.path} have different vocabularies ({sizes}). "
                    "Train an ensemble's members with the same captions, tokenizer and min_count."
                )

    @cached_property
    def networks(self) -> list[Captioner]:
        """The fast copies, made on first use so that a process that only plans packs no weights."""
        return [
            fast_copy(model.network, [view.width for view in model.spec.inputs.views], self.dtype)
            for model in self.models
        ]

    def decoding(self, options: SamplingOptions, **changes: Any) -> DecodingConfig:
        """Return the first model's own settings, with the changes that are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        own = vars(self.models[0].spec.decoding)
        if options.sample and changes.keys() & {"beam", "length_penalty"}:
            raise InputError("--beam and --length-penalty are for beam search, not for --sample.")
        config = DecodingConfig(**{**own, "beam": max(own["beam"], options.n_best), **changes})
        if options.n_best > config.beam:
            raise InputError(f"--n-best {options.n_best} needs a --beam at least as wide.")
        return config

    def write(
        self, images: Sequence[Features], config: DecodingConfig, options: SamplingOptions
    ) -> list[Caption]:
        captions = []
        for found in self.search(images, config, options):
            best, *others = (Caption(self.tokenizer.decode(tokens), p) for tokens, p, _ in found)
            captions.append(Caption(best.text, best.score, tuple(others)))
        return captions

    def search(
        self, images: Sequence[Features], config: DecodingConfig, options: SamplingOptions
    ) -> list[list[Hypothesis]]:
        """Find each image's captions, in smaller batches from now on if memory runs out."""
        search = partial(self._search, self.networks, config, options)
        found: list[list[Hypothesis]] = []
        while batch := images[len(found) :][: self._most_images]:
            try:
                found += side_by_side(search, batch) if self.device.type == "cpu" else search(batch)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise JobError(
                        f"{self.device} has too little free memory to caption one image. Use a "
                        "narrower --beam, or a device with more memory."
                    ) from None
                self._most_images = len(batch) // 2
                log.warning("Out of memory. Going on with batches of %d.", self._most_images)
        return found

    @torch.inference_mode()
    def _search(
        self,
        networks: Sequence[Captioner],
        config: DecodingConfig,
        options: SamplingOptions,
        images: Sequence[Features],
    ) -> list[list[Hypothesis]]:
        tokenizer, device = self.tokenizer, self.device
        hypotheses, steps = (
            options.n_best if options.sample else config.beam,
            config.steps(tokenizer),
        )
        with autocast(self.device, self.dtype):
            decoders = []
            for number, (model, network) in enumerate(zip(self.models, networks, strict=True)):
                views = model.spec.inputs.batch([features[number] for features in images])
                encoded = network.encode(to_device(views, self.device))
                decoders.append(network.start(encoded, hypotheses, steps))
            decoder = decoders[0] if len(decoders) == 1 else EnsembleDecoder(decoders)
            if not options.sample:
                return beam_search(decoder, tokenizer, len(images), config, device, options.n_best)
            draws = np.stack([_draws(features, options, steps) for features in images])
            uniform = to_device(torch.from_numpy(draws), device)
            return sample(
                decoder, tokenizer, uniform, config, options.temperature, options.top_p or 1
            )


def _draws(features: Features, options: SamplingOptions, steps: int) -> np.ndarray:
    """Draw numbers seeded by the image's key, so that no batch or restart changes its samples."""
    key = next(iter(features[0].values())).key.encode("utf-8", "surrogatepass")
    generator = np.random.default_rng([options.seed, zlib.crc32(key)])
    return generator.random((options.n_best, steps), np.float32)
