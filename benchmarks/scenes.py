"""Seeded images with a photograph's statistics, so that no benchmark needs a data set."""

import numpy as np
from PIL import Image


def photograph(width: int, height: int, seed: int, grain: float = 3.0) -> Image.Image:
    """Detail at every scale, with the 1/f spectrum of natural scenes, under a sensor's noise."""
    generator = np.random.default_rng(seed)
    image = Image.fromarray(generator.integers(50, 200, (3, 4, 3), dtype=np.uint8))
    for shrink in (128, 64, 32, 16, 8, 4, 2, 1):
        size = max(4, width // shrink), max(3, height // shrink)
        pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC), np.float32)
        detail = generator.standard_normal((*pixels.shape[:2], 1), np.float32)
        pixels += detail * grain * min(shrink, 32) ** 0.5
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return image
