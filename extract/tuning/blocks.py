"""The residual blocks of timm, transformers and detectron2, as one chain of fused convolutions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from extract.tuning.packed import Filter


@dataclass(frozen=True)
class Layout:
    branch: Sequence[Filter]
    """The last one's ReLU follows the addition."""
    shortcut: Filter | None
    opening: tuple[Tensor, Tensor] | None = None
    """The scale and shift of a norm that, with a ReLU, precedes both, as in ResNet v2."""


class FusedBlock(nn.Module):
    """It overwrites its input, unless it is `first` in its stage, where that may be an output."""

    def __init__(
        self, layout: Layout, convolution: Callable[[Filter], Any], dtype: torch.dtype, first: bool
    ) -> None:
        super().__init__()
        *self.branch, self.last = map(convolution, layout.branch)
        self.shortcut = layout.shortcut and convolution(layout.shortcut)
        self.opening = layout.opening and [part.to(dtype)[:, None, None] for part in layout.opening]
        self.dtype, self.first = dtype, first

    def forward(self, x: Tensor) -> Tensor:
        out = x = x.to(self.dtype).contiguous(memory_format=torch.channels_last)
        if self.opening:
            out = torch.addcmul(self.opening[1], x, self.opening[0]).relu_()
        onto = self.shortcut(out) if self.shortcut else x.clone() if self.first else x
        for convolution in self.branch:
            out = convolution(out)
        return self.last(out, onto)


def layout_of(module: Any) -> Layout | None:
    """None for any module that is not known to be a plain residual block."""
    if hasattr(module, "fused_layout"):
        return module.fused_layout()
    reader = _READERS.get(f"{type(module).__module__}.{type(module).__name__}")
    return reader(module) if reader else None


def _chain(pairs: Sequence[tuple[Any, Any]], shortcut: tuple[Any, Any] | None) -> Layout | None:
    """From each convolution and the norm after it."""
    if not all(foldable(*pair) for pair in [*pairs, *([shortcut] if shortcut else [])]):
        return None
    branch = [Filter.of(*pair, relu=True) for pair in pairs]
    return Layout(branch, Filter.of(*shortcut) if shortcut else None)


def foldable(conv: Any, norm: Any = None) -> bool:
    """Whether `Filter.of` holds all that the two do."""
    stock = type(conv) is nn.Conv2d or type(conv).__module__ == "detectron2.layers.wrappers"
    if not (stock and isinstance(conv, nn.Conv2d)):
        return False
    fixed = (
        type(norm).__name__.endswith(("BatchNorm2d", "SyncBatchNorm"))
        and norm.running_var is not None
    )
    zeros = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return zeros and (fixed or norm is None or type(norm) is nn.Identity)


def _detectron2(block: Any) -> Layout | None:
    convs = [conv for name in ("conv1", "conv2", "conv3") if (conv := getattr(block, name, None))]
    shortcut = block.shortcut and (block.shortcut, block.shortcut.norm)
    return _chain([(conv, conv.norm) for conv in convs], shortcut)


def _timm(block: Any) -> Layout | None:
    numbers = [n for n in "123" if hasattr(block, f"conv{n}")]
    extras = (block.se, block.aa, block.drop_block, block.drop_path)
    shortcut = block.downsample and tuple(block.downsample)
    if (
        any(extra is not None and type(extra) is not nn.Identity for extra in extras)
        or any(type(getattr(block, f"act{n}")) is not nn.ReLU for n in numbers)
        or (shortcut and len(shortcut) != 2)
    ):
        return None
    return _chain(
        [(getattr(block, f"conv{n}"), getattr(block, f"bn{n}")) for n in numbers], shortcut
    )


def _transformers(block: Any) -> Layout | None:
    *inner, _ = block.layer
    if any(type(part.activation) is not nn.ReLU for part in (*inner, block)):
        return None
    skip = block.shortcut
    shortcut = None if type(skip) is nn.Identity else (skip.convolution, skip.normalization)
    return _chain([(part.convolution, part.normalization) for part in block.layer], shortcut)


_READERS = {
    "detectron2.modeling.backbone.resnet.BasicBlock": _detectron2,
    "detectron2.modeling.backbone.resnet.BottleneckBlock": _detectron2,
    "timm.models.resnet.BasicBlock": _timm,
    "timm.models.resnet.Bottleneck": _timm,
    "transformers.models.resnet.modeling_resnet.ResNetBasicLayer": _transformers,
    "transformers.models.resnet.modeling_resnet.ResNetBottleNeckLayer": _transformers,
}
