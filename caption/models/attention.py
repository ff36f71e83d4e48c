"""The Transformer's parts: attention (eq. 1 to 3), the feed-forward network (eq. 4), and the
residual connection with layer normalisation that follows each.

Shapes: B images, H heads, Q queries and S sources per image, P packed rows, D width, E = D / H.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.batches import Packing
from caption.models.dropout import Dropout, dropout
from caption.models.linear import Linear

FEW_QUERIES = 8


@dataclass(frozen=True, eq=False)
class Sources:
    """What queries attend to."""

    keys: Tensor
    """[B, H, S, E], like `values`."""
    values: Tensor
    mask: Tensor | None
    """Broadcasts to [B, H, Q, S]; true where attention is allowed."""
    queries: Tensor | None = None
    """[B, H, Q, E], if one product made them along with the keys and values."""

    def dense(self) -> "Sources":
        """In the layout that is the fastest to attend to again and again."""
        return Sources(self.keys.contiguous(), self.values.contiguous(), self.mask)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, to_itself: bool = False) -> None:
        """`to_itself` promises that the queries come from the same rows as the sources."""
        super().__init__()
        self.heads, self.dropout, self.to_itself = heads, dropout, to_itself
        self.query = Linear(width, width, for_attention=True)
        self.key_value = Linear(width, 2 * width, for_attention=True)
        self.output = Linear(width, width)
        self.joint: Linear | None = None

    def fuse(self) -> None:
        if self.to_itself:
            first, second = self.query, self.key_value
            weight = torch.cat([first.weight, second.weight])
            self.joint = Linear.of(weight, torch.cat([first.bias, second.bias]), for_attention=True)
            del self.query, self.key_value

    def sources(self, rows: Tensor, packing: Packing) -> Sources:
        """Project [P, D] once, for any number of queries to come."""
        if self.joint is None:
            keys, values = self._split(self.key_value(rows), packing, 2)
            return Sources(keys, values, packing.mask)
        queries, keys, values = self._split(self.joint(rows), packing, 3)
        return Sources(keys, values, packing.mask, queries)

    def forward(self, rows: Tensor, packing: Packing, sources: Sources) -> Tensor:
        queries = self._queries(rows, packing, sources)
        attended = attend(queries, sources, self.dropout if self.training else 0.0)
        return self.output(packing.pack(attended.transpose(1, 2).flatten(2)))

    def weights(self, rows: Tensor, packing: Packing, sources: Sources) -> Tensor:
        """[B, H, Q, S], the softmax of eq. 1, which the fused `forward` never shows."""
        return _scores(self._queries(rows, packing, sources), sources).float().softmax(-1)

    def _queries(self, rows: Tensor, packing: Packing, sources: Sources) -> Tensor:
        if sources.queries is not None:
            return sources.queries
        return self._split(self.query(rows), packing, 1)[0]

    def _split(self, rows: Tensor, packing: Packing, parts: int) -> list[Tensor]:
        joined = packing.pad(rows).unflatten(-1, (parts, self.heads, -1))
        return [part.transpose(1, 2) for part in joined.unbind(2)]


def attend(queries: Tensor, sources: Sources, share: float) -> Tensor:
    """Eq. 1, with `share` of the weights dropped.

    On a CPU, torch's fused kernel has no dropout, and two plain products beat it in bf16 and on
    the few queries of a decoding step.
    """
    few = queries.shape[2] <= FEW_QUERIES
    if queries.is_cpu and (share or few or queries.dtype == torch.bfloat16):
        weights = dropout(_scores(queries, sources).softmax(-1), share)
        if few and not torch.is_grad_enabled():
            return _weighted_sums(weights, sources.values)
        return weights @ sources.values
    return F.scaled_dot_product_attention(
        queries, sources.keys, sources.values, sources.mask, share
    )


def _scores(queries: Tensor, sources: Sources) -> Tensor:
    # Any copy of the keys is made before they are transposed, which is ten times as fast.
    keys, scale = sources.keys.flatten(0, 1), queries.shape[-1] ** -0.5
    scores = torch.baddbmm(keys.new_zeros(()), queries.flatten(0, 1), keys.mT, beta=0, alpha=scale)
    scores = scores.unflatten(0, queries.shape[:2])
    if sources.mask is not None:  # adding is far faster than `masked_fill`
        scores = scores + torch.where(sources.mask, 0.0, -torch.inf).to(scores.dtype)
    return scores


def _weighted_sums(weights: Tensor, values: Tensor) -> Tensor:
    """`weights @ values`. Matrix libraries are slow on so few rows, where this kernel is not."""
    images, heads, queries, slots = weights.shape
    rows, starts = _bags(images * heads, queries, slots)
    sums = F.embedding_bag(
        rows, values.flatten(0, 2), starts, mode="sum", per_sample_weights=weights.flatten()
    )
    return sums.unflatten(0, (images, heads, queries))


@lru_cache(maxsize=8)
def _bags(matrices: int, queries: int, slots: int) -> tuple[Tensor, Tensor]:
    rows = torch.arange(matrices * slots, dtype=torch.int32).view(matrices, 1, slots)
    rows = rows.expand(-1, queries, -1).reshape(-1).contiguous()
    return rows, torch.arange(0, len(rows), slots, dtype=torch.int32)


class FeedForward(nn.Module):
    def __init__(self, width: int, ratio: int, dropout: float) -> None:
        super().__init__()
        self.expand = Linear(width, ratio * width, relu=True)
        self.dropout = Dropout(dropout)
        self.contract = Linear(ratio * width, width, after_relu=True)

    def forward(self, rows: Tensor) -> Tensor:
        return self.contract(self.dropout(self.expand(rows)))


class AddNorm(nn.LayerNorm):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = Dropout(dropout)

    def forward(self, rows: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        """Without gradients, `update` may be overwritten."""
        update = self.dropout(update)
        in_place = update.dtype == rows.dtype and not torch.is_grad_enabled()
        return super().forward(update.add_(rows) if in_place else rows + update)
