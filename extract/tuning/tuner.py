"""Putting the fast layers into a network. What is not recognised stays as it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from extract.tuning.blocks import FusedBlock, Layout, foldable, layout_of
from extract.tuning.int8 import Int8Conv
from extract.tuning.packed import Filter, PackedConv, PackedLinear
from extract.tuning.processor import can_pack, float_type
from extract.tuning.winograd import WinogradConv

NARROW = 64
"""Layers of at most this many channels, such as a ResNet's stem and first stage, are where rounding
does its harm. With them in bf16, some of `r50`'s cells fall to a cosine of 0.76 to fp32's."""

# Modules whose `fc1` is followed by their activation, and by nothing else.
_MLPS = {
    "timm.layers.mlp.Mlp",
    "transformers.models.dinov2.modeling_dinov2.Dinov2MLP",
    "transformers.models.siglip.modeling_siglip.SiglipMLP",
}
_GELUS = {"GELU": "none", "GELUActivation": "none", "GELUTanh": "tanh"}


@dataclass(frozen=True)
class Tuner:
    """A tuned network is for inference, under autocast to `float_type(dtype)`.

    A layer keeps its attributes and gets a new `forward`, as its parent may read its weight. A
    residual block is replaced whole, and only those multiply in int8.
    """

    device: torch.device
    dtype: torch.dtype
    exact_start: bool = True
    """Keep the `NARROW` layers in fp32."""
    winograd: bool = False
    """Trade memory and loading time for speed in fp32: four times the weights of wide 3×3s."""

    @torch.no_grad()
    def tune(self, module: Any) -> None:
        if "forward" in vars(module):  # tuned already, in a precision of its own
            return
        if isinstance(module, nn.Conv2d):
            self._tune_convolution(module)
        elif type(module) is nn.Linear:
            self._tune_linear(module)
        elif type(module) is nn.MultiheadAttention and module.batch_first:
            module.register_forward_pre_hook(_tokens_first)
        else:
            self._fuse_gelu(module)
            for place, (name, child) in enumerate(list(module.named_children())):
                if layout := layout_of(child):
                    setattr(module, name, self._block(child, layout, first=place == 0))
                else:
                    self.tune(child)

    def keep_exact(self, head: nn.Module) -> None:
        """Run a part in fp32, such as a head whose boxes would be pixels off in bf16."""
        replace(self, dtype=torch.float32).tune(head)
        if self.dtype != torch.float32:
            head.forward = partial(_exactly, head.forward)

    @property
    def _packs(self) -> bool:
        return self.device.type == "cpu" and can_pack(self.dtype)

    def _too_narrow(self, channels: int) -> bool:
        return self.exact_start and channels <= NARROW and self.dtype != torch.float32

    def _tune_convolution(self, conv: Any) -> None:
        # detectron2's convolutions hold their norm and their activation.
        norm, activation = getattr(conv, "norm", None), getattr(conv, "activation", None)
        if self._too_narrow(conv.in_channels):
            self.keep_exact(conv)
        elif self._packs and foldable(conv, norm) and activation in (None, F.relu, F.relu_):
            source = Filter.of(conv, norm, relu=activation is not None)
            conv.forward = partial(_in_layout, self._convolution(source, float_type(self.dtype)))
        elif self.device.type == "cuda":
            conv.to(memory_format=torch.channels_last)

    def _tune_linear(self, layer: Any, gelu: str | None = None) -> None:
        if self._packs:
            layer.forward = PackedLinear(layer.weight, layer.bias, float_type(self.dtype), gelu)

    def _fuse_gelu(self, module: Any) -> None:
        if not (self._packs and f"{type(module).__module__}.{type(module).__name__}" in _MLPS):
            return
        for name, activation in list(module.named_children()):
            if gelu := _GELUS.get(type(activation).__name__):
                self._tune_linear(module.fc1, getattr(activation, "approximate", gelu))
                setattr(module, name, nn.Identity())

    def _block(self, block: nn.Module, layout: Layout, first: bool) -> nn.Module:
        width = len(layout.branch[0].weight)
        if self._packs:
            dtype = self.dtype if width > NARROW else float_type(self.dtype)
            dtype = torch.float32 if self._too_narrow(width) else dtype
            convolution = partial(self._convolution, dtype=dtype)
            return FusedBlock(layout, convolution, float_type(dtype), first)
        if self._too_narrow(width):
            self.keep_exact(block)
        else:
            replace(self, exact_start=False).tune(block)
        return block

    def _convolution(self, source: Filter, dtype: torch.dtype) -> Callable[..., Tensor]:
        if dtype == torch.int8:
            return Int8Conv(source)
        if self.winograd and dtype == torch.float32 and WinogradConv.suits(source):
            return WinogradConv(source)
        return PackedConv(source, dtype)


def _in_layout(convolution: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The result laid out as `x` is, which code that calls `view` on it may rely on."""
    return convolution(x) if x.stride(1) == 1 else convolution(x).contiguous()


def _tokens_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The queries, keys and values, laid out as torch's attention will turn them. Otherwise its
    projections copy their weights for every token, which takes a third of SigLIP's time."""
    turned = {id(x): x.transpose(0, 1).contiguous().transpose(0, 1) for x in inputs[:3]}
    return *(turned[id(x)] for x in inputs[:3]), *inputs[3:]


def _exactly(forward: Callable[..., Any], *inputs: Tensor) -> Any:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return forward(*(it.float() if torch.is_tensor(it) else it for it in inputs))
