"""The Transformer's parts: attention (eq. 1 to 3), the feed-forward network (eq. 4), and the
residual connection with layer normalisation that follows each.

Shapes: B images, H heads, Q queries and S keys per image, P packed rows, D width, E = D / H.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models.batches import Packing
from caption.models.interface import Maps


@dataclass(frozen=True, eq=False)
class KeyValues:
    """The keys and values [B, H, S, E] that queries attend to."""

    keys: Tensor
    values: Tensor
    mask: Tensor | None
    """It broadcasts to [B, H, Q, S], and is true where attention is allowed."""


Encoded = dict[tuple[str, int], KeyValues]
"""All that a decoder needs of the images, by the label of the layer that reads it."""


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, label: tuple[str, int]) -> None:
        """`label` is the kind and the block under which its weights go into `Maps`."""
        super().__init__()
        self.heads, self.dropout, self.label = heads, dropout, label
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def project(self, rows: Tensor, packing: Packing) -> KeyValues:
        """Make the keys and values of [P, D] once, for any number of queries to come."""
        keys, values = packing.pad(self.key_value(rows)).chunk(2, dim=-1)
        return KeyValues(self._split_heads(keys), self._split_heads(values), packing.mask)

    def forward(
        self, rows: Tensor, packing: Packing, attended: KeyValues, maps: Maps | None = None
    ) -> Tensor:
        queries = self._split_heads(packing.pad(self.query(rows)))
        if maps is not None:
            maps[self.label] = scores(queries, attended).float().softmax(-1)
        heads = self.attend(queries, attended, self.dropout if self.training else 0.0)
        return self.output(packing.pack(heads.transpose(1, 2).flatten(2)))

    def attend(self, queries: Tensor, attended: KeyValues, dropout: float) -> Tensor:
        """Eq. 1: softmax(Q Kᵀ / √E) V."""
        if queries.shape[2] <= 8:  # or MPS reads the first image's (pytorch/pytorch#181133)
            queries = queries.contiguous()
        return F.scaled_dot_product_attention(
            queries, attended.keys, attended.values, attended.mask, dropout
        )

    def _split_heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.heads, -1)).transpose(1, 2)


def scores(queries: Tensor, attended: KeyValues) -> Tensor:
    """Return Q Kᵀ / √E as [B, H, Q, S], with -inf where attention is not allowed."""
    keys, scale = attended.keys.flatten(0, 1), queries.shape[-1] ** -0.5
    products = torch.baddbmm(
        keys.new_zeros(()), queries.flatten(0, 1), keys.mT, beta=0, alpha=scale
    )
    products = products.unflatten(0, queries.shape[:2])
    if attended.mask is None:
        return products
    return products + torch.where(attended.mask, 0.0, -torch.inf).to(products.dtype)


class FeedForward(nn.Module):
    def __init__(self, width: int, ratio: int, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, ratio * width)
        self.dropout = nn.Dropout(dropout)
        self.contract = nn.Linear(ratio * width, width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.contract(self.dropout(F.relu(self.expand(rows))))


class AddNorm(nn.LayerNorm):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(rows + self.dropout(update))
