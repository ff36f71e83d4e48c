"""Token merging (Bolya et al., 2023): a ViT averages its most similar tokens, with no training.

Shapes: B pictures, P patches, T tokens that are left of them, W width.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class MergedTokens:
    vectors: Tensor
    """[B, T, W]"""
    sizes: Tensor
    """[B, T]: how many patches each token stands for."""
    owners: Tensor
    """[B, P]: the token that stands for each patch."""

    @classmethod
    def of(cls, patches: Tensor) -> "MergedTokens":
        owners = torch.arange(patches.shape[1], device=patches.device).expand(len(patches), -1)
        return cls(patches, patches.new_ones(owners.shape), owners)

    def plus(self, residual: Tensor) -> "MergedTokens":
        return replace(self, vectors=self.vectors + residual)

    def attention_bias(self) -> Tensor | None:
        """Return what makes a token draw as much attention as all of its patches would."""
        return None if self.sizes.shape == self.owners.shape else self.sizes.log()[:, None, None]

    def unmerged(self) -> Tensor:
        """Return each patch's token [B, P, W]."""
        return self.vectors.gather(1, self._for_vectors(self.owners))

    def merge(self, keys: Tensor, pairs: int) -> "MergedTokens":
        """Average the tokens of the `pairs` pairs whose `keys` [B, T, any] are most alike.

        Each token at an even place is paired with the most similar one at an odd place.
        """
        pairs = min(pairs, keys.shape[1] // 2)
        if not pairs:
            return self
        with torch.autocast(keys.device.type, enabled=False):  # bf16 would tie many cosines
            keys = F.normalize(keys.float(), dim=2)
            cosines, partners = (keys[:, ::2] @ keys[:, 1::2].mT).max(dim=2)
        chosen = cosines.topk(pairs, dim=1).indices
        leaving, joined = 2 * chosen, 2 * partners.gather(1, chosen) + 1

        # Each token's new place: those that stay close ranks, and the others follow their partners.
        places = torch.ones_like(self.sizes).long().scatter(1, leaving, 0).cumsum(dim=1) - 1
        places = places.scatter(1, leaving, places.gather(1, joined))
        sizes = torch.zeros_like(self.sizes[:, pairs:]).scatter_add_(1, places, self.sizes)
        shares = self.vectors * (self.sizes / sizes.gather(1, places))[..., None]
        vectors = torch.zeros_like(shares[:, pairs:])
        vectors.scatter_add_(1, self._for_vectors(places), shares)
        return MergedTokens(vectors, sizes, places.gather(1, self.owners))

    def _for_vectors(self, places: Tensor) -> Tensor:
        return places[..., None].expand(-1, -1, self.vectors.shape[2])
