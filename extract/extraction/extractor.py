"""Running several views over a stream of images, on shared boxes (AMV) or on their own (UMV)."""

import logging
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch

from extract.images.decode import Decoded, UnreadableImage
from extract.images.listing import ImageFile
from extract.images.pool import decode_ahead
from extract.images.resize import Resize
from extract.store.record import FeatureRangeError, Record, Regions
from extract.views.base import Picture, View
from multiview_core.errors import is_out_of_memory
from multiview_core.jobs.cores import usable_cores
from multiview_core.jobs.skipped import Skipped
from multiview_core.speed.hardware import Hardware, autocast
from multiview_core.speed.onednn import float_type

log = logging.getLogger(__name__)

BOX_MARGIN = 0.1
"""The share of a photo's width or height by which a given box may overshoot."""
GPU_BATCH_FACTOR = 4
IMAGES_PER_THREAD = 4
"""On a CPU, a larger batch is no faster, and delays the first result."""


@dataclass(frozen=True, eq=False)
class Task:
    image: ImageFile
    views: Sequence[str]
    boxes: np.ndarray | None = None
    """Boxes for every view to pool. Without them the primary's are used, or each view's own."""


@dataclass(eq=False)
class _Work:
    task: Task
    decoded: Decoded
    regions: dict[str, Regions] = field(default_factory=dict)
    failure: str | None = None


Extracted = dict[str, Record]
"""One image's records by view, rounded as the store would round them."""


class Extractor:
    def __init__(
        self,
        views: Mapping[str, View],
        box_sources: Mapping[str, str],
        hardware: Hardware,
        workers: int | None = None,
    ) -> None:
        """`box_sources` maps each view that pools another's boxes (AMV) to that other view."""
        self.views = dict(sorted(views.items(), key=lambda item: item[0] in box_sources))
        self.box_sources, self.device, self.dtypes = box_sources, hardware.device, {}
        for name, view in views.items():
            if (own := view.precision(hardware)) != hardware.dtype:
                in_int8 = hardware.dtype == torch.int8
                why = "int8 would spoil its features" if in_int8 else "its default"
                log.info("%s runs in %s (%s).", name, str(own).removeprefix("torch."), why)
            self.dtypes[name] = view.prepare(self.device, own)
        on_cpu = self.device.type == "cpu"
        # torch's threads move in step, so a decoder that takes one's core holds them all up.
        self.takes_turns = on_cpu and not workers and torch.get_num_threads() >= usable_cores()
        share = 2 if on_cpu and not self.takes_turns else 1
        self.workers = workers or min(16, max(1, usable_cores() // share))
        smallest = min(view.batch_size for view in views.values())
        enough = IMAGES_PER_THREAD * max(2, torch.get_num_threads())
        self.batch_size = min(smallest, enough) if on_cpu else smallest * GPU_BATCH_FACTOR

    def resizes(self, views: Iterable[str]) -> list[Resize]:
        return [self.views[name].resize for name in views]

    def run(self, tasks: Iterable[Task]) -> Generator[Extracted | Skipped, None, None]:
        """Yield one result for each task, in order."""
        images = decode_ahead(
            tasks,
            lambda task: (task.image.path, self.resizes(task.views)),
            self.workers,
            first_turn=self.batch_size if self.takes_turns else None,
        )
        with closing(images):
            yield from self.run_decoded(images)

    def run_decoded(
        self, images: Iterable[tuple[Task, Decoded | UnreadableImage]]
    ) -> Iterator[Extracted | Skipped]:
        images = iter(images)
        while chunk := list(islice(images, self.batch_size)):
            works = {
                task: _Work(task, decoded, failure=_misplaced_box(task.boxes, decoded))
                for task, decoded in chunk
                if isinstance(decoded, Decoded)
            }
            for name in self.views:
                self._run_view(name, works.values())
            for task, decoded in chunk:
                work = works.get(task)
                if work is None or work.failure:
                    yield Skipped(task.image.key, (work and work.failure) or str(decoded))
                else:
                    size, source = (work.decoded.height, work.decoded.width), work.decoded.source
                    yield {
                        name: Record(task.image.key, regions, size, source)
                        for name, regions in work.regions.items()
                    }

    def _run_view(self, name: str, works: Iterable[_Work]) -> None:
        # Only pictures of one shape share a batch: padding would change their features.
        batches = defaultdict(list)
        for work in works:
            if name in work.task.views and not work.failure:
                shape = work.decoded.pixels[self.views[name].resize].shape
                batches[shape, self._boxes(name, work) is None].append(work)
        # An int8 convolution has one scale for its batch, and a Transformer one for each token.
        alone = self.dtypes[name] == torch.int8 and "transformer" not in self.views[name].conversion
        for batch in batches.values():
            for part in [[work] for work in batch] if alone else [batch]:
                self._run_batch(name, part)

    def _run_batch(self, name: str, batch: Sequence[_Work]) -> None:
        try:
            results = self._forward(name, batch)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            results = None  # retried outside this block, whose traceback holds the memory
        if results is not None:
            for work, regions in zip(batch, results, strict=True):
                try:
                    work.regions[name] = regions.rounded()
                except FeatureRangeError as error:
                    work.failure = f"in {name}, {error}"
        elif len(batch) == 1:
            batch[0].failure = f"{name} ran out of memory on it"
        else:
            half = len(batch) // 2
            self.batch_size = min(self.batch_size, half)
            self._run_batch(name, batch[:half])
            self._run_batch(name, batch[half:])

    @torch.inference_mode()
    def _forward(self, name: str, batch: Sequence[_Work]) -> list[Regions]:
        view = self.views[name]
        pictures = [
            Picture(work.decoded.pixels[view.resize], work.decoded.height, work.decoded.width)
            for work in batch
        ]
        boxes = [found for work in batch if (found := self._boxes(name, work)) is not None]
        with autocast(self.device, float_type(self.dtypes[name])):
            return view.pool(pictures, boxes) if boxes else view.find(pictures)

    def _boxes(self, name: str, work: _Work) -> np.ndarray | None:
        if work.task.boxes is None and name in self.box_sources:
            return work.regions[self.box_sources[name]].boxes
        return work.task.boxes


def _misplaced_box(boxes: np.ndarray | None, photo: Decoded) -> str | None:
    """Describe a box that reaches so far beyond its photo that it must be in other units."""
    if boxes is None:
        return None
    size = np.array([photo.width, photo.height] * 2)
    if not (outside := (abs(boxes - size / 2) > (0.5 + BOX_MARGIN) * size + 1).any(axis=1)).any():
        return None
    return (
        f"its box {boxes[outside][0].tolist()} lies outside it. Boxes are in pixels of the upright "
        f"original, which is {photo.width}×{photo.height}"
    )
