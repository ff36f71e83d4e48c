"""Attention in bf16 on a CPU, where two of oneDNN's products take half the fused kernel's time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

MOST_TOKENS = 1024
"""The weights of longer sequences would not stay in the cache, and the fused kernel forms none."""


class UnfusedAttention(TorchFunctionMode):
    """Take over the calls to torch's attention that have no mask, whichever library makes them."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if function is F.scaled_dot_product_attention and _is_plain(*args, **options):
            return _attend(options.get("scale"), *args)
        return function(*args, **options)

    def __call__(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self:
            return forward(*args, **kwargs)


def _is_plain(*tensors: Any, attn_mask: Any = None, scale: Any = None, **options: Any) -> bool:
    if len(tensors) != 3 or attn_mask is not None or any(options.values()):
        return False
    return all(x.ndim == 4 and x.shape[2] <= MOST_TOKENS for x in tensors)


def _attend(scale: float | None, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attend in one image at a time. Each tensor is [images, heads, tokens, width]."""
    queries = queries * (scale or queries.shape[-1] ** -0.5)
    images = zip(queries, keys, values, strict=True)
    attended = [((q @ k.mT).softmax(-1) @ v).transpose(0, 1) for q, k, v in images]
    return torch.stack(attended).transpose(1, 2)
