"""`r101`, `r152`, `r101-lxmert` and `x101`: bottom-up attention's Visual Genome detectors.

`x101` is Jiang et al.'s (CVPR 2020). It stands in for the paper's own, which was not published.
"""

from functools import partial

from extract.detectors.caffe_rcnn import CaffeRCNN
from extract.detectors.grid_rcnn import GridRCNN
from extract.detectors.lxmert_rcnn import LxmertRCNN
from extract.views.base import View, ViewRequest
from extract.views.published import Published, PublishedView

_PAGE = "https://github.com/MILVLG/bottom-up-attention.pytorch"
_SHARE = "https://awma1-my.sharepoint.com/:u:/g/personal/yuz_l0_tn"

DETECTORS = {
    "r101": Published(
        network=partial(CaffeRCNN, (3, 4, 23, 3), pre_activation=False),
        url=f"{_SHARE}/EaXvCC3WjtlLvvEfLr3oa8UBLA21tcLh4L8YLbYXl6jgjg?download=1",
        page=_PAGE,
        resize_method="opencv-bilinear",
        rank=80,
        has_names=True,
    ),
    "r152": Published(
        network=partial(CaffeRCNN, (3, 8, 36, 3), pre_activation=True),
        url=f"{_SHARE}/ETDgy4bY0xpGgsu5tEMzgLcBQjAwpnkKkltNTtPVuMj4GQ?download=1",
        page=_PAGE,
        resize_method="opencv-bilinear",
        rank=90,
        has_names=True,
    ),
    "r101-lxmert": Published(
        network=partial(LxmertRCNN, (3, 4, 23, 3)),
        url="unc-nlp/frcnn-vg-finetuned",
        page="https://github.com/airsplay/py-bottom-up-attention",
        resize_method="bilinear",
        rank=75,
        has_names=True,
        short_side=800,
    ),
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
