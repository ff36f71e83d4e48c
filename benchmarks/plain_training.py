"""Both kinds of training, the usual way: each image is encoded once, and copied for its captions.

Shapes: B images, K captions of each, N = B × K.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from pycocoevalcap.cider.cider import Cider
from torch import Tensor

from benchmarks.plain import PADDING, Plain
from benchmarks.standard import STEPS, TOKENIZER

Captions = Sequence[Sequence[Sequence[int]]]
"""K for each image, with the boundary where they end."""


def encode(plain: Plain, features: Tensor, copies: int) -> Tensor:
    return plain.encode(features).repeat_interleave(copies, dim=1)


def cross_entropy(plain: Plain, features: Tensor, captions: Captions) -> Tensor:
    memory = encode(plain, features, len(captions[0]))
    logits, targets = plain.teach(memory, [one for image in captions for one in image])
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PADDING)


def self_critical(plain: Plain, features: Tensor, references: Captions, count: int) -> Tensor:
    """Captions are written without gradients and then scored in one pass, the cheaper way."""
    memory = encode(plain, features, count)
    samples, greedy = (
        write(plain, memory, greedy=False),
        write(plain, memory[:, ::count].contiguous(), greedy=True),
    )
    written = [[*samples[n * count :][:count], best] for n, best in enumerate(greedy)]
    torch.clear_autocast_cache()  # weights that were cast without gradients would get none
    return policy_loss(plain, memory, written, reward(written, references))


def policy_loss(plain: Plain, memory: Tensor, written: Captions, rewards: np.ndarray) -> Tensor:
    """Each image's last caption is the baseline of its others."""
    logits, targets = plain.teach(memory, [one for image in written for one in image[:-1]])
    logits = logits.float()
    logits[..., TOKENIZER.unknown] = logits[:, 0, TOKENIZER.boundary] = -torch.inf
    surprise = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    advantages = torch.from_numpy(rewards[:, :-1] - rewards[:, -1:]).float().reshape(-1, 1)
    return (surprise.view_as(targets) * advantages).sum() / (targets != PADDING).sum()


@torch.no_grad()
def write(plain: Plain, memory: Tensor, greedy: bool) -> list[list[int]]:
    words = torch.full((memory.shape[1], 1), TOKENIZER.boundary)
    for step in range(STEPS):
        scores = plain.next_word(memory, words)
        if step == 0:
            scores[:, TOKENIZER.boundary] = -torch.inf
        chosen = scores.argmax(1, keepdim=True) if greedy else scores.softmax(1).multinomial(1)
        words = torch.cat([words, chosen], dim=1)
        if (words[:, 1:] == TOKENIZER.boundary).any(dim=1).all():
            break
    rows = words[:, 1:].tolist()
    return [
        row[: row.index(TOKENIZER.boundary) + 1] if TOKENIZER.boundary in row else row[:-1]
        for row in rows
    ]


def reward(written: Captions, references: Captions) -> np.ndarray:
    """[B, K], pycocoevalcap's CIDEr-D."""

    def text(words: Sequence[int]) -> str:
        return " ".join(map(str, words))

    truths, results = {}, {}
    for captions, own in zip(written, references, strict=True):
        texts = list(map(text, own))
        for caption in captions:
            truths[len(truths)], results[len(results)] = texts, [text(caption)]
    return Cider().compute_score(truths, results)[1].reshape(len(written), -1)
