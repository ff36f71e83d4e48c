"""Sampling captions. Shapes: B images, A those still writing, K samples per image, V tokens."""

import torch
from torch import Tensor

from caption.decoding.early_stopping import EarlyStopping
from caption.decoding.rules import DecodingConfig, Hypothesis, forbid
from caption.models.interface import Decoder
from caption.text.vocabulary import BOUNDARY


def sample(
    decoder: Decoder,
    draws: Tensor,
    config: DecodingConfig,
    temperature: float = 1.0,
    greedy: bool = False,
) -> list[list[Hypothesis]]:
    """K captions per image, from uniform `draws` [B, K, max_length + 1] in [0, 1).

    The caller brings the randomness, so that an image's samples need not depend on its batch.
    With `greedy`, each image's last caption ignores its draws and takes the likeliest words.
    """
    images, count, steps = draws.shape
    words = torch.full((images, count, steps + 1), BOUNDARY, device=draws.device)
    totals = torch.zeros(images, count, device=draws.device)
    writing = torch.ones(images, count, dtype=torch.bool, device=draws.device)
    active = torch.arange(images, device=draws.device)
    stopping = EarlyStopping(decoder)

    for length in range(steps):
        scores = decoder.advance(words[active, :, length])
        tempered = scores / temperature
        forbid(tempered, words[active, :, 1 : length + 1], config)
        cumulative = tempered.softmax(-1).cumsum(-1)
        # Searching from the left for a value in (0, total] never lands on a forbidden token.
        point = (1 - draws[active, :, length, None]) * cumulative[..., -1:]
        chosen = torch.searchsorted(cumulative, point).clamp_(max=scores.shape[2] - 1)
        if greedy:
            chosen[:, -1, 0] = tempered[:, -1].argmax(dim=1)
        stuck = ~cumulative[..., -1].isfinite()  # the rules allow nothing, so the caption ends
        chosen = chosen[..., 0].masked_fill(stuck, BOUNDARY)
        # After the last word, only an ending counts.
        counts = writing[active] & ((chosen == BOUNDARY) | (length < steps - 1))
        totals[active] += torch.where(counts, scores.gather(2, chosen[..., None])[..., 0], 0)
        words[active, :, length + 1] = torch.where(counts, chosen, BOUNDARY)
        writing[active] &= chosen != BOUNDARY
        unfinished = writing[active].any(dim=1)
        if stopping.is_over(unfinished):
            break
        if (kept := stopping.drop(unfinished)) is not None:
            active = active[kept]

    return [
        [
            Hypothesis([word for word in row if word != BOUNDARY], total, not cut_off)
            for row, total, cut_off in zip(*image, strict=True)
        ]
        for image in zip(words.tolist(), totals.tolist(), writing.tolist(), strict=True)
    ]
