"""Decoding ahead of the models, in processes that a bad image can kill without harming the job.

Images come back through pipes, so a container's small shared memory is no limit.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from extract.images.decode import Decoded, UnreadableImage
from extract.images.resize import Resize
from multiview_core.errors import JobError

PREFETCH_BYTES = 256 << 20
PREFETCH_IMAGES = 256
TURN_IMAGES = 32
"""Each worker decodes at most this many images in one turn."""
WORKER_COMMAND = (sys.executable, "-P", "-m", "extract.images.worker")

Item = TypeVar("Item")
Outcome = Decoded | UnreadableImage


class _Worker:
    def __init__(self) -> None:
        paths = os.pathsep.join(path or os.curdir for path in sys.path)
        variables = {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with tempfile.TemporaryFile() as complaints:
            self.process = subprocess.Popen(
                WORKER_COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=complaints,
                env=os.environ | variables,
            )
            try:
                self._receive()
            except (EOFError, pickle.UnpicklingError):
                self.close()
                complaints.seek(0)
                said = complaints.read()[-2000:].decode(errors="replace")
                raise JobError(f"A decoding process failed to start. {said}") from None

    def decode(self, path: str, resizes: Sequence[Resize]) -> Outcome | None:
        """Return the image or the reason that it is unreadable, or None if the process died."""
        assert self.process.stdin is not None
        try:
            pickle.dump((path, resizes), self.process.stdin)
            self.process.stdin.flush()
            return self._receive()
        except (EOFError, OSError, pickle.UnpicklingError):
            return None

    def close(self) -> int:
        self.process.kill()
        for pipe in (self.process.stdin, self.process.stdout):
            with suppress(OSError):
                pipe.close()  # type: ignore[union-attr]
        return self.process.wait()

    def _receive(self) -> Any:
        assert self.process.stdout is not None
        return pickle.load(self.process.stdout)


class _Pool:
    """The pool starts one worker for each thread that calls `decode`."""

    def __init__(self) -> None:
        self.workers: dict[int, _Worker] = {}
        self.closing = False

    def decode(self, path: str, resizes: Sequence[Resize]) -> Outcome:
        thread, status = threading.get_ident(), 0
        # A second try tells a bad image from a worker that something else killed.
        for _ in range(2):
            if self.closing:
                break
            if thread not in self.workers:
                self.workers[thread] = _Worker()
            if (outcome := self.workers[thread].decode(path, resizes)) is not None:
                return outcome
            if (status := self.workers.pop(thread).close()) == -signal.SIGALRM:
                return UnreadableImage("decoding it took too long")
        if status == -signal.SIGKILL:
            return UnreadableImage("its decoder was killed, most likely for lack of memory")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return UnreadableImage(f"it crashed its decoder ({cause})")


def decode_ahead(
    items: Iterable[Item],
    request: Callable[[Item], tuple[str, Sequence[Resize]]],
    workers: int,
    first_turn: int | None = None,
) -> Generator[tuple[Item, Outcome], None, None]:
    """Yield each item with its image, in order. `request` gives an item's path and resizes.

    With `first_turn`, the workers and the caller take turns: nothing is decoded while the caller
    has images. The first turn has that many, and later ones more.
    """
    pool, threads = _Pool(), ThreadPoolExecutor(workers, "decode")
    queue: deque[tuple[Item, Future[Outcome], int]] = deque()
    queued_bytes, most = 0, first_turn or PREFETCH_IMAGES

    def hand_over(count: int) -> Iterator[tuple[Item, Outcome]]:
        nonlocal queued_bytes
        wait([future for _, future, _ in islice(queue, count)])
        for _ in range(count):
            first, future, freed = queue.popleft()
            queued_bytes -= freed
            yield first, future.result()

    try:
        for item in items:
            path, resizes = request(item)
            size = sum(resize.max_pixels for resize in set(resizes)) * 3 * 4  # at most float32
            while queue and (queued_bytes + size > PREFETCH_BYTES or len(queue) >= most):
                if first_turn:
                    most = min(2 * most, TURN_IMAGES * workers, PREFETCH_IMAGES)
                yield from hand_over(len(queue) if first_turn else 1)
            queue.append((item, threads.submit(pool.decode, path, resizes), size))
            queued_bytes += size
        while queue:
            yield from hand_over(len(queue) if first_turn else 1)
    finally:
        pool.closing = True
        for worker in list(pool.workers.values()):
            worker.process.kill()
        threads.shutdown(cancel_futures=True)
        for worker in pool.workers.values():
            worker.close()
