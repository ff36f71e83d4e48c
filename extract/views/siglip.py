"""`siglip2`: the image tower of SigLIP 2 (Tschannen et al., 2025), as a grid of 7×7 cells."""

from dataclasses import replace

from extract.views.base import ViewRequest
from extract.views.hub_backbone import HubBackbone

REPOSITORY = "google/siglip2-base-patch16-224"
_ARCHITECTURE = {
    "config": {"architectures": ["SiglipModel"], "text_config": {"vocab_size": 256_000}},
    "mean": [0.5] * 3,
    "std": [0.5] * 3,
}


def load(request: ViewRequest) -> HubBackbone:
    view = HubBackbone(request, REPOSITORY, _ARCHITECTURE)
    view.resize = replace(view.resize, method="bilinear")  # the filter that it was trained with
    view.takes_int8, view.conversion = True, {"transformer": True}
    return view
