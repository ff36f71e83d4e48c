"""Every kind of captioner, small and with seeded weights, and inputs for it."""

from dataclasses import dataclass

import numpy as np
import torch

from caption.models.batches import CaptionBatch, RegionBatch
from caption.models.recurrent.variants import DafConfig, StlConfig, VaeConfig
from caption.models.transformer import TransformerConfig
from caption.text.tokenizer import Tokenizer
from caption.text.words import Words

BOUNDARY, UNKNOWN, FIRST_WORD = Words.boundary, Words.unknown, Words.first
SMALL = {"width": 16, "heads": 2, "encoder_blocks": 2, "decoder_blocks": 2, "word_width": 6}
BEYOND_THE_PAPER = {"normalize_features": True, "box_geometry": True, "word_width": None}
TRANSFORMERS = {
    "single": (TransformerConfig("single", **SMALL), [5]),
    "amv": (TransformerConfig("amv", **SMALL, word_order="positional"), [5, 7]),
    "umv": (
        TransformerConfig("umv", **SMALL | BEYOND_THE_PAPER),
        [5, 7, 3],
    ),
    "added": (TransformerConfig("single", **SMALL, added_views=2), [5, 7, 3]),
}
UNALIGNED = ("umv", "added")
GRID = 2, 3
RIC = {"width": 16, "feature_width": 12, "reader_width": 5, "attention_width": 7}
RIC |= {"steering_width": 6, "grid_rows": GRID[0], "grid_columns": GRID[1]}
RECURRENT = {
    "ric-plain": (StlConfig(**RIC, spatial_transform=False), [5]),
    "ric-stl": (StlConfig(**RIC, attention="sampled", word_width=6), [5]),
    "ric-daf": (DafConfig(**RIC), [5, 7]),
    "ric-vae": (VaeConfig(**RIC, filter_form="convolution", patch=2), [12]),
}
KINDS = TRANSFORMERS | RECURRENT


def made_up_words(count):
    return Words(f"w{number}" for number in range(count))


WORDS = made_up_words(7)


def caption_batch(images):
    return CaptionBatch.of(images, BOUNDARY)


def cell_boxes(rows, columns):
    corners = [(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)]
    return np.array(corners, np.float32) / np.array([columns, rows] * 2, np.float32)


@dataclass
class Case:
    kind: str
    tokenizer: Tokenizer = WORDS
    seed: int = 0

    def __post_init__(self):
        config, self.widths = KINDS[self.kind]
        torch.manual_seed(self.seed)
        self.network = config.build(self.widths, self.tokenizer).eval().requires_grad_(False)
        self.network.output.weight.mul_(4)  # decided preferences, so that ties are unlikely
        for name, weight in self.network.named_parameters():
            if name.endswith(
                ("theta.weight", "kernel.weight", "window.weight", "posterior.weight")
            ):
                weight.mul_(10)  # a window that moves, and codes that differ
            if ".added." in name and name.endswith("output.weight"):
                weight.normal_(0, 0.2)  # as if the added views had been trained
        self.generator = np.random.default_rng(self.seed)

    def image(self):
        """Features and boxes for each view."""
        if self.kind in RECURRENT:
            return self._grid()
        counts = self.generator.integers(1, 8, len(self.widths))
        if self.kind not in UNALIGNED:
            counts[:] = counts[0]
        return [
            (
                self.generator.normal(0, 3, (count, width)).astype(np.float16),
                self.generator.random((count, 4), np.float32),
            )
            for count, width in zip(counts, self.widths, strict=True)
        ]

    def _grid(self):
        """The summary and all cells, less up to two, as after region dropout."""
        boxes = np.vstack([np.array([0, 0, 1, 1], np.float32), cell_boxes(*GRID)])
        boxes = boxes[self.generator.permutation(len(boxes))[self.generator.integers(3) :]]
        draw = (
            self.generator.random if self.network.config.patch else self.generator.standard_normal
        )
        return [(draw((len(boxes), width)).astype(np.float16), boxes) for width in self.widths]

    def views(self, images):
        return [RegionBatch.of(*zip(*view, strict=True)) for view in zip(*images, strict=True)]

    def encode(self, images):
        return self.network.encode(self.views(images))

    def teacher_forced(self, images, captions):
        """Log-probabilities [steps, V] for each caption, given captions by image."""
        logits = self.network.score(self.encode(images), caption_batch(captions)).logits
        return logits.log_softmax(-1).split([len(one) for image in captions for one in image])
