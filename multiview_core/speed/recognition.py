"""Recognising another library's layers by what they compute, whatever it calls them.

Each function builds the few things that a module with these weights could be, and runs them beside
the module on a random input. It returns the one that gives the module's output, or else None.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiview_core.speed.convolution import Conv, ResidualBlock, scale_and_shift
from multiview_core.speed.onednn import Activation

Layer = TypeVar("Layer", bound=Callable[..., Tensor])

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


@dataclass(frozen=True)
class Mlp:
    first: nn.Linear
    activation: Activation
    second: nn.Linear

    def __call__(self, x: Tensor) -> Tensor:
        return self.second(_ACTIVATIONS[self.activation](self.first(x)))


def as_mlp(module: nn.Module) -> Mlp | None:
    """Recognise two linear layers with a ReLU or a GELU between them."""
    layers = [child for child in module.children() if type(child) is nn.Linear]
    if len(layers) != 2 or layers[0].out_features != layers[1].in_features:
        return None
    guesses = (Mlp(layers[0], activation, layers[1]) for activation in _ACTIVATIONS)
    return _matching(module, guesses, (4, layers[0].in_features))


def as_convolution(conv: nn.Conv2d) -> Conv | None:
    """Recognise a convolution, which may hold a norm and a ReLU as detectron2's do."""
    norm = next(iter(_batch_norms(conv)), None)
    side = max(conv.kernel_size) * max(conv.dilation) + max(conv.stride) + 1
    guesses = (Conv.of(conv, norm, relu) for relu in (False, True))
    stock = isinstance(conv.padding, tuple)
    return _matching(conv, guesses, (conv.in_channels, side, side)) if stock else None


def as_residual_block(module: nn.Module) -> ResidualBlock | None:
    """Recognise a block of a ResNet or a ResNeXt, in either version."""
    convs = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    if not 2 <= len(convs) <= 4 or any(isinstance(conv.padding, str) for conv in convs):
        return None
    return _matching(module, _blocks(convs, _batch_norms(module)), (convs[0].in_channels, 5, 5))


def _blocks(convs: Sequence[nn.Conv2d], norms: Sequence[nn.Module]) -> Iterator[ResidualBlock]:
    """Yield the blocks that these layers could form. A shortcut is registered first or last."""
    widths = [len(norm.get_buffer("running_var")) for norm in norms]
    for place in (None, 0, len(convs) - 1):
        chain = [number for number in range(len(convs)) if number != place]
        first, last = convs[chain[0]], convs[chain[-1]]
        shortcut_width = first.in_channels if place is None else convs[place].out_channels
        if shortcut_width != last.out_channels:
            continue
        if widths == [conv.out_channels for conv in convs]:  # version 1: a norm follows each one
            branch = [Conv.of(convs[number], norms[number], relu=True) for number in chain]
            shortcut = None if place is None else Conv.of(convs[place], norms[place])
            yield ResidualBlock(branch, shortcut)
        if widths == [convs[number].in_channels for number in chain]:  # version 2: it precedes
            inner = zip(chain[:-1], norms[1:], strict=True)
            branch = [Conv.of(convs[number], norm, relu=True) for number, norm in inner]
            shortcut = None if place is None else Conv.of(convs[place])
            for opening in (scale_and_shift(norms[0]), None):  # its caller may apply the first norm
                yield ResidualBlock([*branch, Conv.of(last)], shortcut, opening)


def _batch_norms(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if getattr(layer, "running_var", None) is not None]


def _matching(module: nn.Module, guesses: Iterable[Layer], shape: Sequence[int]) -> Layer | None:
    """Return the guess that is closest to `module`, if they differ by no more than rounding."""
    x = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    x[1] *= 100  # small values show an activation's curve, and large ones any clipping
    x = x.to(next(module.parameters()))
    best, least = None, 1e-4 if x.is_cpu else 1e-2  # a GPU may multiply in TF32
    with suppress(Exception):  # a module of another kind may refuse this input in any way
        expected = module(x.clone())
        for guess in guesses:
            with suppress(RuntimeError):  # the shapes within a wrong guess may not fit
                if (error := relative_error(guess(x), expected)) < least:
                    best, least = guess, error
    return best


def relative_error(found: Tensor, expected: Any) -> float:
    """Return the largest error of any sample in a batch, as a share of that sample's length."""
    if found.shape != expected.shape:
        return math.inf
    lengths = expected.flatten(1).norm(dim=1).clamp(min=1e-20)
    return ((found - expected).flatten(1).norm(dim=1) / lengths).max().item()
