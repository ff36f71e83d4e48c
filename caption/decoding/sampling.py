"""Sampling captions. Shapes: B images, A those still writing, K samples per image, V tokens."""

import torch
from torch import Tensor

from caption.decoding.early_stopping import EarlyStopping
from caption.decoding.prefixes import Prefixes
from caption.decoding.rules import DecodingConfig, Hypothesis
from caption.models.interface import Decoder
from caption.text.tokenizer import Tokenizer


def sample(
    decoder: Decoder,
    tokenizer: Tokenizer,
    draws: Tensor,
    config: DecodingConfig,
    temperature: float = 1.0,
    top_p: float = 1.0,
    greedy: bool = False,
) -> list[list[Hypothesis]]:
    """Return K captions per image, from uniform `draws` [B, K, config.steps(tokenizer)] in [0, 1).

    The caller brings the randomness, so that an image's samples need not depend on its batch.
    With `greedy`, each image's last caption ignores its draws and takes the likeliest tokens.
    """
    (images, count, steps), device, end = draws.shape, draws.device, tokenizer.boundary
    prefixes = Prefixes(tokenizer, config, (images, count), device)
    tokens = torch.full((images, count, steps + 1), end, device=device)
    totals = torch.zeros(images, count, device=device)
    finished = torch.zeros(images, count, dtype=torch.bool, device=device)
    active, writing = torch.arange(images, device=device), ~finished
    stopping = EarlyStopping(decoder)

    for step in range(steps):
        scores = decoder.advance(tokens[active, :, step])
        tempered = scores / temperature
        prefixes.forbid(tempered)
        cumulative = _nucleus(tempered.softmax(-1), top_p).cumsum(-1)
        # Searching from the left for a value in (0, total] never lands on a forbidden token.
        point = (1 - draws[active, :, step, None]) * cumulative[..., -1:]
        chosen = torch.searchsorted(cumulative, point).clamp_(max=scores.shape[2] - 1)[..., 0]
        if greedy:
            chosen[:, -1] = tempered[:, -1].argmax(dim=1)
        stuck = ~cumulative[..., -1].isfinite()  # the rules allow nothing, so the caption ends
        chosen = chosen.masked_fill(stuck, end)
        ends = writing & (chosen == end)
        writing = writing & ~ends & ~prefixes.overflows(chosen)
        gained = scores.gather(2, chosen[..., None])[..., 0]
        totals[active] += torch.where(writing | ends, gained, 0)
        finished[active] |= ends
        tokens[active, :, step + 1] = torch.where(writing, chosen, end)
        prefixes.append(chosen)
        unfinished = writing.any(dim=1)
        if stopping.is_over(unfinished):
            break
        if (kept := stopping.drop(unfinished)) is not None:
            active, writing = active[kept], writing[kept]
            prefixes.select(kept)

    return [
        [
            Hypothesis([token for token in row if token != end], total, ended)
            for row, total, ended in zip(*image, strict=True)
        ]
        for image in zip(tokens.tolist(), totals.tolist(), finished.tolist(), strict=True)
    ]


def _nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """Zero all but the fewest tokens whose probabilities reach `top_p` (Holtzman et al., 2020)."""
    if top_p == 1:
        return probabilities
    ranked = probabilities.sort(descending=True).values
    last = (ranked.cumsum(-1)[..., :-1] < top_p).sum(-1, keepdim=True)
    return probabilities.masked_fill(probabilities < ranked.gather(-1, last), 0)
