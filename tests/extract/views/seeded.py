"""Weights and a photo that any program can make again, for comparing a detector with its source."""

import zlib

import numpy as np
import torch


def seeded_tensor(name, shape):
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    if name.endswith(("running_var", "norm.weight")):
        values = generator.uniform(0.8, 1.2, shape) * (0.2 if "conv3.norm.weight" in name else 1)
    elif len(shape) == 1:
        values = generator.normal(0, 0.05, shape)
    else:
        gain = 0.02 if "stem" in name or "anchor_deltas" in name else 1
        values = generator.normal(0, gain * (2 / np.prod(shape[1:])) ** 0.5, shape)
    return torch.from_numpy(values.astype(np.float32))


def seeded_photo():
    patches = np.random.default_rng(0).integers(0, 256, (15, 20, 3), dtype=np.uint8)
    return patches.repeat(13, axis=0).repeat(13, axis=1)
