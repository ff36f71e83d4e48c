"""Dropout. On a CPU torch draws one number for each element, where this draws one for four."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(values: Tensor, share: float) -> Tensor:
    if not share:
        return values
    if not values.is_cpu:
        return F.dropout(values, share)
    count, dropped = values.numel(), min(round(share * _LEVELS), _LEVELS - 1)
    bits = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[:count].ge_(dropped - _LEVELS // 2)
    return values * kept.view(values.shape).to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
