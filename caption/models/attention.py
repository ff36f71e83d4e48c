"""The Transformer's parts: attention (eq. 1 to 3), the feed-forward network (eq. 4), and the
residual connection with layer normalisation that follows each.

Shapes: B images, H heads, Q queries and S sources per image, P packed rows, D width, E = D / H.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.batches import Packing


@dataclass(frozen=True, eq=False)
class Sources:
    """What queries attend to."""

    keys: Tensor
    """[B, H, S, E], like `values`."""
    values: Tensor
    mask: Tensor | None
    """Broadcasts to [B, H, Q, S]; true where attention is allowed."""

    def select(self, images: Tensor) -> "Sources":
        mask = None if self.mask is None else self.mask[images]
        return Sources(self.keys[images], self.values[images], mask)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def sources(self, rows: Tensor, packing: Packing) -> Sources:
        """Project [P, D] once, for any number of queries to come."""
        pairs = packing.pad(self.key_value(rows)).unflatten(-1, (2, self.heads, -1))
        keys, values = pairs.permute(2, 0, 3, 1, 4)
        return Sources(keys, values, packing.mask)

    def forward(self, rows: Tensor, packing: Packing, sources: Sources) -> Tensor:
        attended = F.scaled_dot_product_attention(
            self._queries(rows, packing),
            sources.keys,
            sources.values,
            sources.mask,
            self.dropout if self.training else 0.0,
        )
        return self.output(packing.pack(attended.transpose(1, 2).flatten(2)))

    def weights(self, rows: Tensor, packing: Packing, sources: Sources) -> Tensor:
        """[B, H, Q, S], the softmax of eq. 1, which the fused `forward` never shows."""
        queries = self._queries(rows, packing)
        scores = (queries @ sources.keys.mT).float() * queries.shape[-1] ** -0.5
        if sources.mask is not None:
            scores = scores.masked_fill(~sources.mask, -torch.inf)
        return scores.softmax(-1)

    def _queries(self, rows: Tensor, packing: Packing) -> Tensor:
        return packing.pad(self.query(rows)).unflatten(-1, (self.heads, -1)).transpose(1, 2)


class FeedForward(nn.Module):
    def __init__(self, width: int, ratio: int, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, ratio * width)
        self.dropout = nn.Dropout(dropout)
        self.contract = nn.Linear(ratio * width, width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.contract(self.dropout(self.expand(rows).relu_()))


class AddNorm(nn.LayerNorm):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(rows + self.dropout(update))
