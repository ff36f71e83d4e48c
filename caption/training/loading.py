"""Streaming batches from the shards. Threads read ahead, so no shared memory is needed."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch

from caption.models.batches import TRAINING_MULTIPLE, CaptionBatch, RegionBatch, pinned, to_device
from caption.models.inputs import read_records
from caption.saving.saved_model import ModelSpec
from caption.text.pointers import point
from caption.training.corpus import EncodedCorpus
from caption.training.microbatches import Microbatch
from caption.training.region_dropout import RegionDropout
from caption.training.sentences import Sentences
from extract.store.record import Record
from extract.store.store import FeatureStore
from multiview_core.errors import DamagedStoreError
from multiview_core.jobs.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Batch:
    microbatch: Microbatch
    views: list[RegionBatch]
    captions: CaptionBatch
    names: Sequence[Sequence[str]] = ()
    """The names that each image's pointers stand for."""


@dataclass(frozen=True, eq=False)
class Loader:
    store: FeatureStore
    corpus: EncodedCorpus
    spec: ModelSpec
    device: torch.device
    sentences: Sentences | None = None

    def batches(
        self, plan: Iterable[Sequence[Microbatch]], dropout: RegionDropout | None = None
    ) -> Generator[list[Batch], None, None]:
        """Yield the loaded microbatches of each step, which depend on the plan alone."""

        def load(microbatch: Microbatch) -> Batch:
            inputs, limit = self.spec.inputs, self.spec.decoding.max_length
            keys = [self.corpus.keys[i] for i in microbatch.images]
            records = [self._read(key, microbatch.seed) for key in keys]
            views = dropout.batch(microbatch, records) if dropout else inputs.batch(records)
            if self.sentences:
                chosen = self.sentences.by_summary(keys, microbatch.seed, microbatch.rows)
                views = [view.first_only(chosen) for view in views]
            views, names = self.spec.names.add_view(views)
            tokenizer = self.spec.tokenizer
            targets = [
                [point(tokenizer, tokens, own) for tokens in self.corpus.targets(image, limit)]
                for image, own in zip(microbatch.images, names, strict=True)
            ]
            captions = CaptionBatch.of(targets, tokenizer.boundary, TRAINING_MULTIPLE)
            return pinned(Batch(microbatch, views, captions, tuple(names)), self.device)

        threads = 1 if self.device.type == "cpu" else min(4, usable_cores())
        for batches in read_ahead(
            lambda microbatches: list(map(load, microbatches)), plan, threads
        ):
            yield to_device(batches, self.device)

    def _read(self, key: str, seed: Sequence[int]) -> Mapping[str, Record]:
        if self.sentences and key in self.sentences.rows:
            return self.sentences.records(key, seed)
        try:
            return read_records(self.store, key, self.spec.inputs.names)
        except (KeyError, FileNotFoundError):  # a shard went, and its index with it
            raise DamagedStoreError(
                f"The features of {key} were deleted from {self.store.path} during training. Run "
                "the extraction or import again, and then resume."
            ) from None


def read_ahead(
    load: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Yield `map(load, items)`, with a bounded number of results made ahead."""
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
