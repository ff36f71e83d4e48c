"""Folding a timm ResNet's batch norms into its convolutions, for faster inference."""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def fold_resnet(resnet: nn.Module) -> None:
    """In timm's ResNets, a norm that is registered after a convolution also runs after it."""
    for parent in list(resnet.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            is_norm = type(norm).__name__.endswith("BatchNorm2d")
            if type(conv) is nn.Conv2d and is_norm:
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight,
                    conv.bias,
                    norm.get_buffer("running_mean"),
                    norm.get_buffer("running_var"),
                    getattr(norm, "eps", 1e-5),  # DETR's frozen norms have this built in
                    norm.weight,  # type: ignore[arg-type]
                    norm.bias,  # type: ignore[arg-type]
                )
                setattr(parent, name, nn.Identity())
