"""Photos as detectron2's models take them. A step's batch depends only on the seed and the step,
so a resumed run sees what an unbroken one would."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from extract.detectors.training.annotations import Photo
from extract.images.decode import UnreadableImage, open_upright
from extract.images.resize import Resize
from multiview_core.errors import JobError

Sample = dict[str, Any]
Draw = tuple[int, int]
"""A photo's index, and the seed of its augmentation."""


def load_sample(photo: Photo, short_side: int, long_side: int, flip: bool = False) -> Sample:
    """Decode and resize a photo, and move its boxes to match."""
    try:
        image = open_upright(photo.path)
    except UnreadableImage as error:
        raise JobError(
            f"{photo.path} could be read when training began, but no longer: {error}. Put it "
            "back and run the command again to resume."
        ) from error
    resize = Resize(short_side, long_side, "bilinear")
    width, height = resize.target(*image.size)
    pixels = torch.tensor(resize.apply(image, (width, height))).permute(2, 0, 1)
    scale = torch.tensor([width / photo.width, height / photo.height] * 2)
    objects = ~photo.crowds
    boxes = torch.from_numpy(photo.boxes[objects]) * scale
    if flip:
        pixels = pixels.flip(2)
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    instances = Instances(
        (height, width),
        gt_boxes=Boxes(boxes),
        gt_classes=torch.from_numpy(photo.labels[objects]).long(),
        gt_attributes=torch.from_numpy(photo.attributes[objects]).long(),
    )
    return {"image": pixels, "instances": instances, "height": photo.height, "width": photo.width}


class _AugmentedPhotos(Dataset):
    def __init__(self, photos: Sequence[Photo], sizes: CfgNode) -> None:
        self.photos, self.sizes = photos, sizes

    def __getitem__(self, draw: Draw) -> Sample:
        index, seed = draw
        random = np.random.default_rng(seed)
        sides = self.sizes.MIN_SIZE_TRAIN
        if self.sizes.MIN_SIZE_TRAIN_SAMPLING == "range":
            sides = range(min(sides), max(sides) + 1)
        flip = self.sizes.RANDOM_FLIP == "horizontal" and random.random() < 0.5
        side = int(random.choice(sides))
        return load_sample(self.photos[index], side, self.sizes.MAX_SIZE_TRAIN, flip)


def draw_batches(photos: Sequence[Photo], size: int, seed: int) -> Iterator[list[Draw]]:
    """Yield shuffled batches for ever. Each is all tall or all wide, so that little is padding."""
    random = np.random.default_rng(seed)
    waiting: dict[bool, list[Draw]] = {False: [], True: []}
    while True:
        order, seeds = random.permutation(len(photos)), random.integers(2**63, size=len(photos))
        for draw in zip(order.tolist(), seeds.tolist(), strict=True):
            wide = photos[draw[0]].width > photos[draw[0]].height
            waiting[wide].append(draw)
            if len(waiting[wide]) == size:
                yield waiting[wide]
                waiting[wide] = []


def training_batches(photos: Sequence[Photo], config: CfgNode, start: int) -> DataLoader:
    """Load this process's share of every batch from step `start` on."""
    batches = draw_batches(photos, config.SOLVER.IMS_PER_BATCH, config.SEED)
    rank, processes = comm.get_rank(), comm.get_world_size()
    return DataLoader(
        _AugmentedPhotos(photos, config.INPUT),
        batch_sampler=(batch[rank::processes] for batch in itertools.islice(batches, start, None)),
        num_workers=config.DATALOADER.NUM_WORKERS,
        collate_fn=list,
    )
