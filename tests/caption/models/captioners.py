"""Every kind of captioner, small and with seeded weights, and inputs for it."""

from dataclasses import dataclass

import numpy as np
import torch

from caption.batches import CaptionBatch, RegionBatch
from caption.models.transformer import TransformerConfig

SMALL = {"width": 16, "heads": 2, "encoder_blocks": 2, "decoder_blocks": 2, "word_width": 6}
BEYOND_THE_PAPER = {"normalize_features": True, "box_geometry": True, "word_width": None}
KINDS = {
    "single": (TransformerConfig("single", **SMALL), [5]),
    "amv": (TransformerConfig("amv", **SMALL, word_order="positional"), [5, 7]),
    "umv": (
        TransformerConfig("umv", **SMALL | BEYOND_THE_PAPER),
        [5, 7, 3],
    ),
}


@dataclass
class Case:
    kind: str
    vocabulary_size: int = 9
    seed: int = 0

    def __post_init__(self):
        config, self.widths = KINDS[self.kind]
        torch.manual_seed(self.seed)
        self.network = config.build(self.widths, self.vocabulary_size).eval().requires_grad_(False)
        self.network.output.weight.mul_(4)  # decided preferences, so that ties are unlikely
        self.generator = np.random.default_rng(self.seed)

    def image(self):
        """Features and boxes for each view."""
        counts = self.generator.integers(1, 8, len(self.widths))
        if self.kind != "umv":
            counts[:] = counts[0]
        return [
            (
                self.generator.normal(0, 3, (count, width)).astype(np.float16),
                self.generator.random((count, 4), np.float32),
            )
            for count, width in zip(counts, self.widths, strict=True)
        ]

    def views(self, images):
        return [RegionBatch.of(*zip(*view, strict=True)) for view in zip(*images, strict=True)]

    def encode(self, images):
        return self.network.encode(self.views(images))

    def teacher_forced(self, images, captions):
        """Log-probabilities [steps, V] for each caption, given captions by image."""
        logits = self.network.score(self.encode(images), CaptionBatch.of(captions)).logits
        return logits.log_softmax(-1).split([len(one) for image in captions for one in image])
