"""`x101`: a ResNeXt-101 Faster R-CNN trained on Visual Genome by Jiang et al. (CVPR 2020).

It stands in for the paper's own X-101, which its authors did not publish.
"""

from functools import partial

from extract.detectors.grid_rcnn import GridRCNN
from extract.views.base import View, ViewRequest
from extract.views.published import Published, PublishedView

DETECTORS = {
    "x101": Published(
        network=partial(GridRCNN, (3, 4, 23, 3)),
        url="https://dl.fbaipublicfiles.com/grid-feats-vqa/X-101/X-101.pth",
        page="https://github.com/facebookresearch/grid-feats-vqa",
        resize_method="bilinear",
        rank=70,
        has_names=False,  # its order is that of its publishers' annotation files
    ),
}


def load(request: ViewRequest) -> View:
    return PublishedView(DETECTORS[request.name], request)
