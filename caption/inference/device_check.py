"""A quick check that an accelerator decodes as the CPU does. Some kernels are silently wrong."""

import copy
from functools import cache

import numpy as np
import torch
from torch import Tensor

from caption.models.batches import RegionBatch, to_device
from caption.models.interface import Captioner
from caption.models.transformer import TransformerConfig
from caption.text.words import Words
from multiview_core.errors import JobError
from multiview_core.speed.hardware import CPU

IMAGES, BEAM, STEPS, WIDTH = 3, 3, 3, 128
TOLERANCE = 0.02
"""Log-probabilities may differ by this much, which allows for a GPU's TF32."""


def check_device(device: torch.device) -> None:
    if device.type != "cpu":
        _compare(device)


@cache
def _compare(device: torch.device) -> None:
    # Heads of width 64 and a few queries for each image, as in every real model's beam search.
    config = TransformerConfig("single", WIDTH, 2, 1, 1, word_width=WIDTH)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        network = config.build([WIDTH], Words("abcdefgh")).eval()
    expected, found = _decode(network, CPU), _decode(copy.deepcopy(network).to(device), device)
    if not (error := (found - expected).abs().max().item()) <= TOLERANCE:
        raise JobError(
            f"{device} gives wrong results: in a small trial, its log-probabilities were off by "
            f"{error:.2g} from the CPU's. Use --device cpu, or another release of torch."
        )


@torch.no_grad()
def _decode(network: Captioner, device: torch.device) -> Tensor:
    generator = np.random.default_rng(0)
    features = [generator.normal(size=(2 + n, WIDTH)).astype(np.float16) for n in range(IMAGES)]
    views = [RegionBatch.of(features, [np.zeros((len(x), 4), np.float32) for x in features])]
    decoder, scores = network.start(network.encode(to_device(views, device)), BEAM, STEPS), []
    for words in torch.from_numpy(generator.integers(2, 10, (STEPS, IMAGES, BEAM))).to(device):
        scores.append(decoder.advance(words).cpu())
        decoder.reorder(words % BEAM)
    return torch.stack(scores)
