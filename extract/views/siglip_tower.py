"""The image tower of SigLIP (Zhai et al., 2023): a Vision Transformer that pools by attention.

It is plain torch, because importing transformers takes longer than captioning several photos.
Layers are named as in the published checkpoints. Shapes: B pictures, T tokens, W width.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from extract.views.token_merging import MergedTokens

NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class TowerShape:
    """The defaults are those of ViT-B/16 at 224 pixels."""

    width: int = 768
    heads: int = 12
    blocks: int = 12
    hidden: int = 3072
    patch: int = 16
    side: int = 14
    """How many patches along each side have a position embedding of their own."""


class ImageTower(nn.Module):
    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.embeddings = Embeddings(shape)
        blocks = nn.ModuleList(Block(shape) for _ in range(shape.blocks))
        self.encoder = nn.ModuleDict({"layers": blocks})
        self.post_layernorm = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.head = AttentionPool(shape)

    def forward(self, pixels: Tensor, merges: int = 0) -> tuple[Tensor, Tensor]:
        """Return the feature map [B, W, rows, columns] and the summary [B, W].

        Each block `merges` that many pairs of similar tokens.
        """
        patches = self.embeddings(pixels)
        tokens = MergedTokens.of(patches.flatten(1, 2))
        for block in self.encoder.layers:  # type: ignore[union-attr]
            tokens = block(tokens, merges)
        outputs = self.post_layernorm(tokens.unmerged())
        return outputs.view(patches.shape).permute(0, 3, 1, 2), self.head(outputs)


class Embeddings(nn.Module):
    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.side = shape.side
        self.patch_embedding = nn.Conv2d(3, shape.width, shape.patch, stride=shape.patch)
        self.position_embedding = nn.Embedding(shape.side**2, shape.width)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return [B, rows, columns, W]. The position embeddings are resized to any such grid."""
        patches = self.patch_embedding(pixels)
        positions = self.position_embedding.weight.T.view(1, -1, self.side, self.side)
        positions = F.interpolate(positions, patches.shape[2:], mode="bicubic")
        return (patches + positions).permute(0, 2, 3, 1).contiguous()


class Block(nn.Module):
    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.layer_norm1 = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.self_attn = SelfAttention(shape)
        self.layer_norm2 = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.mlp = Mlp(shape)

    def forward(self, tokens: MergedTokens, merges: int) -> MergedTokens:
        attended, keys = self.self_attn(self.layer_norm1(tokens.vectors), tokens.attention_bias())
        tokens = tokens.plus(attended).merge(keys, merges)
        return tokens.plus(self.mlp(self.layer_norm2(tokens.vectors)))


class SelfAttention(nn.Module):
    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(shape.width, shape.width) for _ in range(4)
        )

    def forward(self, x: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the output and the keys, both [B, T, W]."""
        keys = self.k_proj(x)
        projected = self.q_proj(x), keys, self.v_proj(x)
        q, k, v = (t.unflatten(2, (self.heads, -1)).transpose(1, 2) for t in projected)
        attended = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
        return self.out_proj(attended.transpose(1, 2).flatten(2)), keys


class Mlp(nn.Module):
    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.fc1 = nn.Linear(shape.width, shape.hidden)
        self.fc2 = nn.Linear(shape.hidden, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(x), approximate="tanh"))


class AttentionPool(nn.Module):
    """One learnt query reads all tokens. Its result is what was trained to match captions."""

    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.empty(1, 1, shape.width))
        self.attention = nn.MultiheadAttention(shape.width, shape.heads, batch_first=True)
        self.layernorm = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.mlp = Mlp(shape)

    def forward(self, tokens: Tensor) -> Tensor:
        pooled, _ = self.attention(self.probe.repeat(len(tokens), 1, 1), tokens, tokens)
        return (pooled + self.mlp(self.layernorm(pooled)))[:, 0]
