"""The speed pass: it makes a fast copy of a plain module, and checks that copy before it is used.

A converted layer keeps its attributes, which its parent may read, and gets a new `forward`.
Whatever is not recognised stays as it is.
"""

import copy
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiview_core.speed import onednn, recognition
from multiview_core.speed.attention import UnfusedAttention
from multiview_core.speed.convolution import Conv, Int8Conv, PackedConv, ResidualBlock
from multiview_core.speed.hardware import autocast
from multiview_core.speed.linear import Int8Linear, PackedLinear
from multiview_core.speed.winograd import WinogradConv

log = logging.getLogger(__name__)

Network = TypeVar("Network", bound=nn.Module)

NARROW = 64
"""Layers of at most this many channels, such as a ResNet's stem and first stage, are where rounding
does its harm. With them in bf16, some of `r50`'s cells fall to a cosine of 0.76 to fp32's."""
TOLERANCE, LOW_PRECISION_TOLERANCE = 1e-3, 0.25
"""The relative errors that the check allows. Rounding gives far less, and a wrong layer about 1."""


def speed_up(
    name: str, plain: Network, converter: "Converter", probe: Callable[[Network], Tensor]
) -> Network:
    """Return a fast copy of `plain` for inference, which can be neither moved nor saved.

    `probe` runs a network on a small, fixed batch. If the copy cannot be built, or its output is
    not that of `plain`, this logs why and returns `plain` itself.
    """
    strict = converter.device.type == "cpu" and converter.dtype == torch.float32
    try:
        shared = {id(tensor): tensor for tensor in chain(plain.parameters(), plain.buffers())}
        fast = copy.deepcopy(plain, shared)
        with torch.inference_mode(), autocast(converter.device, torch.float32):
            if converter.packs:
                onednn.check_linear()
            with _noting_ranges(fast) if converter.smooths else nullcontext():
                expected = probe(fast)
            converter.convert(fast)
            if converter.unfuses_attention:
                fast.forward = partial(UnfusedAttention(), fast.forward)
            with autocast(converter.device, converter.float_type):
                error = recognition.relative_error(probe(fast), expected)
        if error <= (TOLERANCE if strict else LOW_PRECISION_TOLERANCE):
            return fast
        reason = f"was off by {error:.2%} on a probe input"
    except Exception as failure:  # a new release of a library may break anything, in any way
        reason = f"failed with {failure!r:.200}"
    log.warning("%s runs on its plain, slower layers, because its fast copy %s.", name, reason)
    return plain


@contextmanager
def _noting_ranges(network: nn.Module) -> Iterator[None]:
    """Give each linear layer that runs the `ranges` of its inputs: each one's largest size."""

    def note(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        layer.ranges = inputs[0].abs().flatten(0, -2).amax(dim=0)

    with ExitStack() as hooks:
        for layer in network.modules():
            if type(layer) is nn.Linear:
                hooks.enter_context(layer.register_forward_pre_hook(note))
        yield


@dataclass(frozen=True)
class Converter:
    """How to convert one network's layers. In int8, it quantises residual blocks, or else the
    linear layers of a `transformer`."""

    device: torch.device
    dtype: torch.dtype
    fp32_layers: str = ""
    """A pattern for the ends of the names of layers to keep in fp32, such as heads for boxes."""
    fp32_start: bool = True
    """Whether to keep the `NARROW` layers in fp32."""
    winograd: bool = False
    """Whether to trade memory for speed in fp32: wide 3×3 layers get four times the weights."""
    transformer: bool = False
    """Whether it is a Transformer whose features are known to survive int8 products and bf16
    attention weights."""
    fused_in_bf16: bool = False
    """Whether such a Transformer keeps torch's attention in bf16, which is slower but finer."""
    usual_rows: int = 2048
    """About how many rows a linear layer meets at once, which guides the layout of its weights."""

    @property
    def packs(self) -> bool:
        return self.device.type == "cpu" and onednn.supports(self.dtype)

    @property
    def smooths(self) -> bool:
        """Whether linear layers are quantised, for the ranges of the inputs that a probe gave."""
        return self.transformer and self.dtype == torch.int8

    @property
    def unfuses_attention(self) -> bool:
        keeps = self.dtype == torch.float32 or (self.dtype == torch.bfloat16 and self.fused_in_bf16)
        return self.transformer and self.packs and not keeps

    @property
    def float_type(self) -> torch.dtype:
        """The precision of the autocast that the converted network must run under."""
        return onednn.float_type(self.dtype)

    def convert(self, module: Any, name: str = "", owns_input: bool = False) -> None:
        """Convert a module in place. One that `owns_input` is free to overwrite its input."""
        kind = type(module)
        if self.dtype != torch.float32 and self._needs_fp32(module, name):
            self._convert_to_fp32(module, name, owns_input)
        elif issubclass(kind, nn.Conv2d):
            if conv := recognition.as_convolution(module):
                module.forward = partial(_in_layout, self._convolution(conv, self.float_type))
        elif kind is nn.Linear:
            module.forward = self.linear(module)
        elif kind is nn.MultiheadAttention and module.batch_first:
            module.register_forward_pre_hook(_tokens_first)
        elif self.packs and (mlp := recognition.as_mlp(module)):
            module.forward = self.mlp(mlp)
        elif block := recognition.as_residual_block(module):
            self._convert_block(module, block, name, owns_input)
        else:
            in_sequence = isinstance(module, nn.Sequential)
            for place, (child_name, child) in enumerate(module.named_children()):
                self.convert(child, f"{name}.{child_name}", in_sequence and place > 0)

    def linear(self, layer: nn.Linear) -> Callable[[Tensor], Tensor]:
        if self.smooths:
            ranges = getattr(layer, "ranges", None)
            return Int8Linear(layer, self.float_type, self.usual_rows, ranges=ranges)
        if self.packs:
            return PackedLinear(layer, self.float_type, "none", self.usual_rows)
        bias = None if layer.bias is None else layer.bias.to(self.float_type)
        return partial(F.linear, weight=layer.weight.to(self.float_type), bias=bias)

    def mlp(self, mlp: recognition.Mlp) -> Callable[[Tensor], Tensor]:
        second = self.linear(mlp.second)
        if self.smooths:
            # Only the exact GELU runs on oneDNN, and it is closer to the other than bf16 can tell.
            activation = F.relu if mlp.activation == "relu" else F.gelu
            quantized = self.linear(mlp.first)
            return lambda x: second(activation(quantized(x)))
        first = PackedLinear(mlp.first, self.float_type, mlp.activation, self.usual_rows)
        return lambda x: second(first(x))

    def _needs_fp32(self, module: nn.Module, name: str) -> bool:
        narrow = isinstance(module, nn.Conv2d) and module.in_channels <= NARROW
        named = self.fp32_layers and re.search(f"(?:{self.fp32_layers})$", name)
        return bool(named) or (narrow and self.fp32_start)

    def _convert_to_fp32(self, module: Any, name: str, owns_input: bool) -> None:
        replace(self, dtype=torch.float32).convert(module, name, owns_input)
        module.forward = partial(_in_fp32, module.forward)

    def _convert_block(self, module: Any, block: Any, name: str, owns_input: bool) -> None:
        narrow = len(block.branch[0].weight) <= NARROW
        if narrow and self.fp32_start and self.dtype != torch.float32:
            return self._convert_to_fp32(module, name, owns_input)
        fast = partial(self._convolution, dtype=self.float_type if narrow else self.dtype)
        branch, shortcut = list(map(fast, block.branch)), block.shortcut and fast(block.shortcut)
        module.forward = ResidualBlock(
            branch, shortcut, block.pre_activation, self.float_type, owns_input
        )
        for layer in module.modules():  # the originals would double a detector's memory
            if isinstance(layer, nn.Conv2d):
                del layer.weight
        return None

    def _convolution(self, source: Conv, dtype: torch.dtype) -> Callable[..., Tensor]:
        if not self.packs:
            return source.to(dtype)
        if dtype == torch.int8:
            return Int8Conv(source)
        if self.winograd and dtype == torch.float32 and WinogradConv.suits(source):
            return WinogradConv(source)
        return PackedConv(source, dtype)


def _in_layout(convolution: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Lay the result out as `x` is, which code that calls `view` on it may rely on."""
    return convolution(x) if x.stride(1) == 1 else convolution(x).contiguous()


def _tokens_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Lay the queries, keys and values out as torch's attention will turn them. Otherwise its
    projections copy their weights for every token, which takes a third of SigLIP's time."""
    turned = {id(x): x.transpose(0, 1).contiguous().transpose(0, 1) for x in inputs[:3]}
    return *(turned[id(x)] for x in inputs[:3]), *inputs[3:]


def _in_fp32(forward: Callable[..., Any], *inputs: Tensor) -> Any:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return forward(*(x.float() if torch.is_tensor(x) else x for x in inputs))
