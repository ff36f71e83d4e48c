"""From features to captions, with one saved model or an ensemble of them."""

import logging
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from caption.decoding.beam import beam_search
from caption.decoding.ensemble import EnsembleDecoder
from caption.decoding.rules import MOST_HYPOTHESES, DecodingConfig, Hypothesis
from caption.decoding.sampling import sample
from caption.decoding.workers import parallel_map
from caption.inference.device_check import check_device
from caption.models.batches import RegionBatch, to_device
from caption.models.interface import Captioner
from caption.models.names import CUES
from caption.saving.saved_model import SavedModel
from caption.speed.inference import fast_copy
from caption.text.pointers import spell
from extract.store.record import Record
from multiview_core.errors import InputError, JobError, is_out_of_memory
from multiview_core.settings import checks
from multiview_core.speed.hardware import autocast

log = logging.getLogger(__name__)

DEFAULT_TOP_P = 0.4
MOST_TAGS = 100

Features = Sequence[Mapping[str, Record]]
"""One image's records by view, for each model."""


class Found(NamedTuple):
    """One image's captions, best first, and the names that their pointers stand for."""

    hypotheses: list[Hypothesis]
    names: list[str]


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
        self.names = models[0].spec.names
        self._most_images = sys.maxsize
        for model in models[1:]:
            theirs = model.spec.tokenizer
            if (theirs.kind, theirs.vocabulary) != (ours.kind, ours.vocabulary):
                sizes = " and ".join(
                    f"{len(one.vocabulary):,} {one.kind}" for one in (ours, theirs)
                )
                raise InputError(
                    f"{models[0].path} and {model.path} have different vocabularies ({sizes}). "
                    "Train an ensemble's members with the same captions, tokenizer and min_count."
                )
            primaries = {one.spec.inputs.names[0] for one in (models[0], model)}
            if model.spec.names.texts != self.names.texts or (ours.pointers and len(primaries) > 1):
                raise InputError(
                    f"{models[0].path} and {model.path} point at different names. Train an "
                    "ensemble's members with the same --names and the same first view."
                )

    @cached_property
    def networks(self) -> list[Captioner]:
        """The fast copies, made on first use so that a process that only plans packs no weights."""
        return [fast_copy(model.network, self._widths(model), self.dtype) for model in self.models]

    def _widths(self, model: SavedModel) -> list[int]:
        widths = [view.width for view in model.spec.inputs.views]
        return [*widths, widths[0] + CUES] if self.tokenizer.pointers else widths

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
        for found, names in self.find(images, config, options):
            best, *others = (
                Caption(self.tokenizer.decode(spell(self.tokenizer, tokens, names)), score)
                for tokens, score, _ in found
            )
            captions.append(Caption(best.text, best.score, tuple(others)))
        return captions

    def tags(self, images: Sequence[Features], count: int) -> list[list[str]]:
        """Return the `count` names that fit each image best, in that order."""
        self.check_tags(count)
        records = [features[0] for features in images]
        return self.names.tags(self.models[0].spec.inputs.batch(records), count) if records else []

    def check_tags(self, count: int) -> None:
        if not self.names.texts:
            raise InputError(
                f"{self.models[0].path} has no names to take tags from. Use general, or a model "
                "that was trained with --names."
            )
        if not 1 <= count <= MOST_TAGS:
            raise InputError(f"--tags must be from 1 to {MOST_TAGS}, not {count}.")

    def views(self, images: Sequence[Features]) -> tuple[list[list[RegionBatch]], list[list[str]]]:
        """Return the views that each model reads, and the names that all of them point at."""
        first, *others = (
            model.spec.inputs.batch([features[number] for features in images])
            for number, model in enumerate(self.models)
        )
        named, names = self.names.add_view(first)
        return [views + named[len(first) :] for views in (first, *others)], names

    def find(
        self, images: Sequence[Features], config: DecodingConfig, options: SamplingOptions
    ) -> list[Found]:
        """Find each image's captions, in smaller batches from now on if memory runs out."""
        search = partial(self._search, self.networks, config, options)
        found: list[Found] = []
        while batch := images[len(found) :][: self._most_images]:
            try:
                found += parallel_map(search, batch) if self.device.type == "cpu" else search(batch)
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
    ) -> list[Found]:
        tokenizer, device = self.tokenizer, self.device
        hypotheses = options.n_best if options.sample else config.beam
        steps = config.steps(tokenizer)
        views, names = self.views(images)
        with autocast(device, self.dtype):
            decoders = [
                network.start(network.encode(to_device(own, device)), hypotheses, steps)
                for network, own in zip(networks, views, strict=True)
            ]
            decoder = decoders[0] if len(decoders) == 1 else EnsembleDecoder(decoders)
            if options.sample:
                draws = np.stack([_draws(features, options, steps) for features in images])
                uniform, top_p = to_device(torch.from_numpy(draws), device), options.top_p or 1
                found = sample(decoder, tokenizer, uniform, config, options.temperature, top_p)
            else:
                found = beam_search(decoder, tokenizer, len(images), config, device, options.n_best)
        return list(map(Found, found, names))


def _draws(features: Features, options: SamplingOptions, steps: int) -> np.ndarray:
    """Draw numbers seeded by the image's key, so that no batch or restart changes its samples."""
    key = next(iter(features[0].values())).key.encode("utf-8", "surrogatepass")
    generator = np.random.default_rng([options.seed, zlib.crc32(key)])
    return generator.random((options.n_best, steps), np.float32)
