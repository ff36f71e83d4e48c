"""Batched beam search.

Shapes: B images, A those of them still searched, K the beam, N captions wanted per image,
V tokens, L the most words.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from caption.decoding.early_stopping import EarlyStopping
from caption.decoding.rules import DecodingConfig, Hypothesis, forbid
from caption.models.interface import Decoder
from caption.text.vocabulary import BOUNDARY
from multiview_core.errors import JobError

_BLOCK = 64


def beam_search(
    decoder: Decoder, images: int, config: DecodingConfig, device: torch.device, count: int = 1
) -> list[list[Hypothesis]]:
    """Up to `count` captions per image, best first. Unfinished ones only make up the number.

    `decoder` was started for `config.beam` hypotheses and `config.max_length + 1` steps.
    """
    beam, limit = config.beam, config.max_length
    finished, unfinished = (_Best(images, count, limit, device) for _ in range(2))
    active = torch.arange(images, device=device)
    words = torch.empty(images, 1, 0, dtype=torch.long, device=device)  # one hypothesis at first
    latest = torch.full((images, 1), BOUNDARY, device=device)
    totals = torch.zeros(images, 1, device=device)
    stopping = EarlyStopping(decoder)

    for length in range(limit + 1):
        scores = decoder.advance(latest).add_(totals[..., None])  # [A, K, V]
        forbid(scores, words, config)
        endings = scores[..., BOUNDARY].clone()
        scores[..., BOUNDARY] = -torch.inf
        best, choices = top(scores.flatten(1), beam)

        # An ending counts if it is among the K best continuations, so a beam of 1 is greedy.
        rivals = torch.cat([best, endings], dim=1)
        cut = rivals.topk(min(beam, rivals.shape[1])).values[:, -1:]
        ends = endings >= cut
        endings = endings.masked_fill(~ends, -torch.inf)
        finished.offer(active, words, endings, (length + 1) ** config.length_penalty)
        if length == limit:
            unfinished.offer(active, words, totals.masked_fill(ends, -torch.inf), 1.0)
            break

        parents, latest, totals = choices // scores.shape[2], choices % scores.shape[2], best
        words = torch.cat([words.take_along_dim(parents[..., None], 1), latest[..., None]], dim=2)
        decoder.reorder(parents)

        # Log-probabilities only fall, so this bounds what any hypothesis can still reach.
        hopeful = totals[:, 0] / (limit + 1) ** config.length_penalty > finished.ranks[active, -1]
        if stopping.is_over(hopeful):
            break
        if (kept := stopping.drop(hopeful)) is not None:
            active, words, latest, totals = active[kept], words[kept], latest[kept], totals[kept]

    results = [
        (ended + cut_off)[:count]
        for ended, cut_off in zip(finished.read(True), unfinished.read(False), strict=True)
    ]
    if not all(results):
        raise JobError(
            "No caption could be decoded: the model's output is not finite, or its vocabulary is "
            "too small for the length and repetition rules. Try --precision fp32, or looser rules."
        )
    return results


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` of a matrix, or all of a narrower one.

    On a CPU `topk` is many times slower than `amax`, which can rule out all but `count` blocks.
    """
    rows, width = scores.shape
    if not scores.is_cpu or width < 8 * count * _BLOCK:
        return scores.topk(min(count, width))
    whole = width - width % _BLOCK
    blocks = scores[:, :whole].unflatten(1, (-1, _BLOCK)).amax(dim=2).topk(count).indices
    places = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    places = torch.cat([places, torch.arange(whole, width).expand(rows, -1)], dim=1)
    best, among = scores.gather(1, places).topk(count)
    return best, places.gather(1, among)


class _Best:
    """The N best captions of each image so far, padded with the boundary."""

    def __init__(self, images: int, count: int, limit: int, device: torch.device) -> None:
        self.words = torch.full((images, count, limit), BOUNDARY, device=device)
        self.totals = torch.full((images, count), -torch.inf, device=device)
        self.ranks = self.totals.clone()

    def offer(self, images: Tensor, words: Tensor, totals: Tensor, divisor: float) -> None:
        count, limit = self.words.shape[1:]
        ranks = torch.cat([self.ranks[images], totals / divisor], dim=1)
        order = ranks.argsort(dim=1, descending=True, stable=True)[:, :count]
        words = F.pad(words, (0, limit - words.shape[2]), value=BOUNDARY)
        self.ranks[images] = ranks.gather(1, order)
        self.totals[images] = torch.cat([self.totals[images], totals], dim=1).gather(1, order)
        words = torch.cat([self.words[images], words], dim=1)
        self.words[images] = words.take_along_dim(order[..., None], 1)

    def read(self, finished: bool) -> list[list[Hypothesis]]:
        return [
            [
                Hypothesis([word for word in words if word != BOUNDARY], total, finished)
                for words, total in zip(*image, strict=True)
                if total > -torch.inf
            ]
            for image in zip(self.words.tolist(), self.totals.tolist(), strict=True)
        ]
