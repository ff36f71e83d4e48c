"""`dinov2-s` and `dinov2-b`: DINOv2 (Oquab et al., 2023), as a grid of 8×8 cells."""

from extract.views.base import ViewRequest
from extract.views.feature_map import IMAGENET
from extract.views.hub_backbone import HubBackbone

# Each view's repository, feature width and number of attention heads.
_SIZES = {
    "dinov2-s": ("facebook/dinov2-small", 384, 6),
    "dinov2-b": ("facebook/dinov2-base", 768, 12),
}


def load(request: ViewRequest) -> HubBackbone:
    repository, width, heads = _SIZES[request.name]
    config = {
        "architectures": ["Dinov2Model"],
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": 12,
        "image_size": 518,
        "patch_size": 14,
    }
    view = HubBackbone(request, repository, {"config": config, **IMAGENET})
    view.takes_int8, view.conversion = True, {"transformer": True, "fused_in_bf16": True}
    return view
