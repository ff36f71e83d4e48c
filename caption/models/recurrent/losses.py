"""The discriminative loss (eq. 11), and the gradient of eq. 10 for sampled attention.

Shapes: N captions, T steps of the longest, P steps of all, V tokens. Both are means per word.
"""

import torch
from torch import Tensor

from caption.models.batches import CaptionBatch


def discriminative_loss(logits: Tensor, captions: CaptionBatch) -> Tensor:
    """At its best step, each word of a caption should beat by 1 each word that is not in it."""
    owners, targets = captions.caption_of, captions.targets
    with torch.no_grad():
        # Padding repeats the caption's first step, which changes no maximum.
        rows = torch.arange(len(logits), device=logits.device)
        first = by_caption(rows, captions)[:, :1]
        rows = by_caption(rows - first[owners, 0], captions) + first
        best = rows.gather(1, logits[rows].max(dim=1).indices)
        counts = torch.zeros_like(best).index_put_((owners, targets), rows.new_ones(()), True)
    scores = logits.gather(0, best).float()  # r, [N, V]
    rivals = scores.masked_fill(counts > 0, -torch.inf).index_select(0, owners)
    margins = (rivals + (1 - scores[owners, targets])[:, None]).relu_().sum(dim=1)
    pairs = (counts == 0).sum(dim=1).clamp(min=1)[owners]
    return (margins / (pairs * counts[owners, targets])).mean()  # a word counts once


def score_function_loss(choices: Tensor, gains: Tensor, captions: CaptionBatch) -> Tensor:
    """Return a zero that has REINFORCE's gradient. `choices` [P] are the log-probabilities of the
    cells drawn, and `gains` [P] say how much likelier than under a baseline each word then was."""
    ahead = by_caption(gains.detach(), captions).flip(1).cumsum(1).flip(1)
    return ((choices.detach() - choices) * ahead.flatten()[captions.steps]).mean()


def by_caption(rows: Tensor, captions: CaptionBatch) -> Tensor:
    """Rearrange [P, ...] as [N, T, ...], padded with zeros."""
    padded = rows.new_zeros(captions.inputs.numel(), *rows.shape[1:])
    return padded.index_add(0, captions.steps, rows).unflatten(0, captions.inputs.shape)
