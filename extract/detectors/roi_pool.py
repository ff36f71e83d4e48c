"""Caffe's ROIPool for a CPU. torchvision's takes one value at a time, on one thread."""

from functools import reduce

import numpy as np
import torch
import torchvision
from torch import Tensor

_FAR = 1 << 20


def roi_pool(feature_map: Tensor, boxes: Tensor, side: int, scale: float) -> Tensor:
    """Pool boxes from one map as torchvision does. On a CPU the result is channels-last."""
    if boxes.is_mps:  # there, torchvision repeats its work many times (pytorch/vision#9563)
        return roi_pool(feature_map.cpu(), boxes.cpu(), side, scale).to(boxes.device)
    if not boxes.is_cpu:
        return torchvision.ops.roi_pool(feature_map.float(), [boxes], side, scale)
    cells = feature_map[0].permute(1, 2, 0)
    corners = (boxes.numpy() * np.float32(scale)).astype(np.float64).clip(-_FAR, _FAR)
    corners = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64)  # as C rounds
    crops = cells.new_zeros(len(boxes), side, side, cells.shape[2])
    for crop, (x1, y1, x2, y2) in zip(crops, corners, strict=True):
        down, rows = _bins(y1, y2, side, cells.shape[0])
        across, columns = _bins(x1, x2, side, cells.shape[1])
        if rows.size and columns.size:
            left = columns.min()
            bands = _maxima(cells[:, left : columns.max() + 1], 0, rows)
            crop[down, across] = _maxima(bands, 1, columns - left)
    return crops.permute(0, 3, 1, 2)


def _bins(first: int, last: int, count: int, limit: int) -> tuple[slice, np.ndarray]:
    """Return the bins that touch the map and their cells [widest, bins], repeating to pad."""
    edges = np.arange(count + 1, dtype=np.float32) * (
        np.float32(max(last - first + 1, 1)) / np.float32(count)
    )
    starts = (np.floor(edges[:-1]).astype(np.int64) + first).clip(0, limit)
    ends = (np.ceil(edges[1:]).astype(np.int64) + first).clip(0, limit)
    filled = ends > starts
    offsets = np.arange((ends - starts).max())[:, None]
    begin = int(filled.argmax())
    return slice(begin, begin + filled.sum()), np.minimum(starts + offsets, ends - 1)[:, filled]


def _maxima(cells: Tensor, dim: int, bins: np.ndarray) -> Tensor:
    picks = (cells.index_select(dim, index) for index in torch.from_numpy(bins.copy()))
    return reduce(Tensor.clamp_min_, picks)
