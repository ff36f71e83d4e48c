"""The layers that read a photo's names, and that point at one (Vinyals et al., 2015).

Shapes: B images, K names per image, P packed rows, D width, R rows of T tokens.
"""

import torch
from torch import Tensor, nn

from caption.models.attention import Encoded, KeyValues, scores
from caption.models.batches import Packing
from caption.models.names import CUES


class NameRegions(nn.Module):
    """Projects a name's vector, and adds what its cues say about how well it fits the photo."""

    def __init__(self, vector_width: int, width: int, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.vector = nn.Linear(vector_width, width)
        self.cues = nn.Sequential(nn.Linear(CUES, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        vectors, cues = features[:, :-CUES], features[:, -CUES:]
        if self.training:
            vectors = vectors + self.noise * torch.randn_like(vectors)
        return self.vector(vectors / (1 + self.noise)) + self.cues(cues.contiguous())


class Pointers(nn.Module):
    """The tokens from `first` on. Their logits and their input vectors come from the names."""

    label = ("pointers", 0)

    def __init__(self, width: int, word_width: int, first: int) -> None:
        super().__init__()
        self.first = first
        self.query = nn.Linear(width, width)
        self.word_vector = nn.Linear(width, word_width)

    def project(self, names: Tensor, packing: Packing) -> KeyValues:
        """Return the names [P, D] as the keys to point at, with their word vectors as values."""
        keys, values = (packing.pad(x)[:, None] for x in (names, self.word_vector(names)))
        return KeyValues(keys.to(values.dtype), values, None)

    def vectors(self, words: Tensor, encoded: Encoded, images: Tensor | slice) -> Tensor:
        """Return the word vectors of the pointers among `words` [R, T], and zeros for the rest."""
        table = encoded[self.label].values[images, 0]
        pointers = torch.arange(self.first, self.first + table.shape[1], device=words.device)
        return (words[..., None] == pointers).to(table.dtype) @ table

    def forward(self, y: Tensor, packing: Packing, encoded: Encoded) -> Tensor:
        """Return the logits [P, K] of the pointers."""
        queries = packing.pad(self.query(y))[:, None]
        return packing.pack(scores(queries, encoded[self.label])[:, 0])
