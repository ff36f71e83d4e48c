"""Streaming batches from the shards. Threads read ahead, so no shared memory is needed."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from caption.batches import CaptionBatch, RegionBatch, to_device
from caption.inputs import read_records
from caption.saved_model import ModelSpec
from caption.training.corpus import NumberedCorpus
from extract.store.hardware import usable_cores
from extract.store.store import FeatureStore

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Batch:
    images: np.ndarray
    """Their places in the corpus."""
    views: list[RegionBatch]
    captions: CaptionBatch


@dataclass(frozen=True, eq=False)
class Loader:
    store: FeatureStore
    corpus: NumberedCorpus
    spec: ModelSpec
    device: torch.device

    def batches(
        self, plan: Iterable[tuple[np.ndarray, Sequence[int]]], region_dropout: float = 0.0
    ) -> Generator[Batch, None, None]:
        """A batch for each pair of images and seed. It depends on nothing else, nor on timing."""

        def load(item: tuple[np.ndarray, Sequence[int]]) -> Batch:
            images, seed = item
            inputs, limit = self.spec.inputs, self.spec.decoding.max_length
            records = [read_records(self.store, self.corpus.keys[i], inputs.names) for i in images]
            captions = CaptionBatch.of([self.corpus.targets(i, limit) for i in images])
            return Batch(images, inputs.batch(records, region_dropout, seed), captions)

        threads = 1 if self.device.type == "cpu" else min(4, usable_cores())
        for batch in read_ahead(load, plan, threads):
            yield to_device(batch, self.device)


def read_ahead(
    load: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map(load, items)`, with a bounded number of results made ahead."""
    pool = ThreadPoolExecutor(threads, "load")
    queue: deque[Future[Result]] = deque()
    try:
        for item in items:
            queue.append(pool.submit(load, item))
            if len(queue) > 2 * threads:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
