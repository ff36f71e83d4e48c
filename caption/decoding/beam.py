"""Batched beam search.

Shapes: B images, A those of them still searched, K the beam, N captions wanted per image,
V tokens.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from caption.decoding.early_stopping import EarlyStopping
from caption.decoding.prefixes import Prefixes
from caption.decoding.rules import DecodingConfig, Hypothesis
from caption.models.interface import Decoder
from caption.text.tokenizer import Tokenizer
from multiview_core.errors import JobError

_BLOCK = 64


def beam_search(
    decoder: Decoder,
    tokenizer: Tokenizer,
    images: int,
    config: DecodingConfig,
    device: torch.device,
    count: int = 1,
) -> list[list[Hypothesis]]:
    """Return up to `count` captions per image, best first. Unfinished ones come last.

    `decoder` was started for `config.beam` hypotheses and `config.steps(tokenizer)` steps.
    """
    beam, limit, end = config.beam, config.max_length, tokenizer.boundary
    prefixes = Prefixes(tokenizer, config, (images, 1), device)  # one hypothesis at first
    finished = _Best(images, count, prefixes.token_limit, end, device)
    unfinished = _Best(images, count, prefixes.token_limit, end, device)
    active = torch.arange(images, device=device)
    latest = torch.full((images, 1), end, device=device)
    totals = torch.zeros(images, 1, device=device)
    stopping = EarlyStopping(decoder)

    for step in range(prefixes.token_limit + 1):
        scores = decoder.advance(latest).add_(totals[..., None])  # [A, K, V]
        prefixes.forbid(scores)
        endings = scores[..., end].clone()
        scores[..., end] = -torch.inf
        best, choices = top(scores.flatten(1), beam)

        # An ending counts if it is among the K best continuations, so a beam of 1 is greedy.
        rivals = torch.cat([best, endings], dim=1)
        ends = endings >= rivals.topk(min(beam, rivals.shape[1])).values[:, -1:]
        endings = endings.masked_fill(~ends, -torch.inf)
        ranks = endings / (prefixes.words + 1) ** config.length_penalty
        finished.offer(active, prefixes.tokens, endings, ranks)
        if step >= limit:  # a caption is cut where its likeliest next token would be too much
            cut = totals.masked_fill(ends | ~prefixes.overflows(scores.argmax(2)), -torch.inf)
            unfinished.offer(active, prefixes.tokens, cut, cut)
        if step == prefixes.token_limit:
            break

        parents, latest = choices // scores.shape[2], choices % scores.shape[2]
        prefixes.select(torch.arange(len(active), device=device)[:, None], parents)
        totals = best.masked_fill(prefixes.overflows(latest), -torch.inf)
        prefixes.append(latest)
        decoder.reorder(parents)

        # Log-probabilities only fall, so this bounds what any hypothesis can still reach.
        hopeful = totals.amax(1) / (limit + 1) ** config.length_penalty > finished.ranks[active, -1]
        if stopping.is_over(hopeful):
            break
        if (kept := stopping.drop(hopeful)) is not None:
            active, latest, totals = active[kept], latest[kept], totals[kept]
            prefixes.select(kept)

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
    """Return `scores.topk(count)` of a matrix, or all of a narrower one.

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
    """The N best captions of each image so far, padded with the token `end`."""

    def __init__(self, images: int, count: int, limit: int, end: int, device: torch.device) -> None:
        self.end = end
        self.tokens = torch.full((images, count, limit), end, device=device)
        self.totals = torch.full((images, count), -torch.inf, device=device)
        self.ranks = self.totals.clone()

    def offer(self, images: Tensor, tokens: Tensor, totals: Tensor, ranks: Tensor) -> None:
        count, limit = self.tokens.shape[1:]
        ranks = torch.cat([self.ranks[images], ranks], dim=1)
        order = ranks.argsort(dim=1, descending=True, stable=True)[:, :count]
        tokens = F.pad(tokens, (0, limit - tokens.shape[2]), value=self.end)
        self.ranks[images] = ranks.gather(1, order)
        self.totals[images] = torch.cat([self.totals[images], totals], dim=1).gather(1, order)
        tokens = torch.cat([self.tokens[images], tokens], dim=1)
        self.tokens[images] = tokens.take_along_dim(order[..., None], 1)

    def read(self, finished: bool) -> list[list[Hypothesis]]:
        return [
            [
                Hypothesis([token for token in tokens if token != self.end], total, finished)
                for tokens, total in zip(*image, strict=True)
                if total > -torch.inf
            ]
            for image in zip(self.tokens.tolist(), self.totals.tolist(), strict=True)
        ]
