"""Several captioners as one: the mean of their token distributions at each step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from caption.models.interface import Decoder


class EnsembleDecoder(Decoder):
    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members, self.fixed = members, any(member.fixed for member in members)

    def advance(self, words: Tensor) -> Tensor:
        scores = torch.stack([member.advance(words) for member in self.members])
        return scores.logsumexp(dim=0) - math.log(len(self.members))

    def reorder(self, parents: Tensor) -> None:
        for member in self.members:
            member.reorder(parents)

    def keep(self, images: Tensor) -> None:
        for member in self.members:
            member.keep(images)
