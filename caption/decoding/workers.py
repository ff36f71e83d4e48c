"""Captioning the parts of a batch in parallel, each on a share of a CPU's threads.

Threads that share every operation wait for each other thousands of times a second, and all ask for
memory at the same moments. Workers that each take their own images do neither.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_IMAGES = 32
"""A worker gets at least this many images. With fewer, reading the weights once for each worker
costs more than is saved."""

_worker = threading.local()


def parallel_map(
    work: Callable[[Sequence[Item]], list[Result]], images: Sequence[Item]
) -> list[Result]:
    """Return `work(images)`, split among the most workers that get equal shares of the threads."""
    threads = torch.get_num_threads()
    counts = range(2, len(images) // FEWEST_IMAGES + 1)
    count = max((n for n in counts if threads % n == 0), default=1)
    if count == 1 or not torch.backends.openmp.is_available():  # only OpenMP counts by thread
        return work(images)
    abandoned = threading.Event()

    def run(start: int, stop: int) -> list[Result]:
        _worker.abandoned = abandoned
        return work(images[start:stop])

    bounds = pairwise(len(images) * n // count for n in range(count + 1))
    futures = [_pool(count, threads).submit(run, *part) for part in bounds]
    try:
        return [result for future in futures for result in future.result()]
    except BaseException:  # such as Ctrl-C, which only this thread gets
        abandoned.set()
        with register_module_forward_pre_hook(_stop_if_abandoned):
            wait(futures)
        raise


def _stop_if_abandoned(*_: object) -> None:
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


@cache
def _pool(count: int, threads: int) -> ThreadPoolExecutor:
    """Return a pool that lasts, because oneDNN keeps its kernels by thread."""
    pool, all_started = ThreadPoolExecutor(count, "caption"), threading.Barrier(count)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call to torch sets its count to the default
        torch.set_num_threads(threads // count)
        all_started.wait()

    list(pool.map(take_share, range(count)))
    torch.set_num_threads(threads)  # the default of threads to come, which the workers changed
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
