"""Cross-entropy that stays in a CPU's cache. Shapes: P tokens, V tokens of the vocabulary.

torch's own makes about eight passes over fp32 tensors of [P, V], which are a step's largest.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_BLOCK = 2**18
"""The number of logits that are worked on together."""


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the loss [P] of each token, in fp32."""
    if logits.is_cpu:
        return _InBlocks.apply(logits, targets[:, None], smoothing)
    return F.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=smoothing)


class _InBlocks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        context.save_for_backward(logits, targets)
        context.smoothing, losses = smoothing, []
        for block, wanted in _blocks(logits, targets):
            scores = block.float().log_softmax(1)
            loss = (smoothing - 1) * scores.gather(1, wanted)[:, 0]
            losses.append(loss - smoothing * scores.mean(1) if smoothing else loss)
        return torch.cat(losses)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """The gradient is the softmax less the smoothed target."""
        (logits, targets), smoothing = context.saved_tensors, context.smoothing
        result = torch.empty_like(logits)
        for block, wanted, weights, out in _blocks(logits, targets, gradient[:, None], result):
            errors = block.float().softmax(1).sub_(smoothing / logits.shape[1])
            errors.scatter_(1, wanted, errors.gather(1, wanted) - (1 - smoothing))
            out.copy_(errors.mul_(weights))
        return result, None, None


def _blocks(logits: Tensor, *others: Tensor) -> Any:
    rows = max(1, _BLOCK // logits.shape[1])
    return zip(*(tensor.split(rows) for tensor in (logits, *others)), strict=True)
