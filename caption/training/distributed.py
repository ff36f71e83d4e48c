"""The processes that `torchrun` started for one run, and how they agree on what happens next.

They talk through gloo on the CPU, so agreeing never makes a GPU wait. A lone process is a group of
one, which talks to nobody.
"""

import atexit
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from multiview_core.errors import InputError, JobError

Value = TypeVar("Value")


class Stopped(Exception):
    """A process was asked to stop, and has reached a point where all can."""


_EXPECTED = (InputError, JobError, OSError, FloatingPointError, Stopped)


@dataclass
class Tally:
    count: int = 0


@dataclass(frozen=True, eq=False)
class ProcessGroup:
    """Every process must call the same methods in the same order."""

    rank: int = 0
    size: int = 1
    _groups: dict[str, Any] = field(default_factory=dict)

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the one process that locks, reads and writes the run's folder."""
        return self.rank == 0

    @contextmanager
    def sync_errors(self) -> Iterator[Tally]:
        """Raise on every process an expected error that any of them meets in the block.

        After the block, the tally holds the sum of what each process has put in it.
        """
        tally, failure = Tally(), None
        if self.size == 1:
            yield tally
            return
        try:
            yield tally
        except _EXPECTED as error:
            failure = error
        sums = torch.tensor([failure is not None, tally.count])
        dist.all_reduce(sums, group=self._groups["control"])
        failures, tally.count = sums.tolist()
        if failures:
            errors = self.gather(failure)
            first = next(rank for rank, error in enumerate(errors) if error is not None)
            raise (failure if first == self.rank else errors[first])  # type: ignore[misc]

    def run_on_rank_zero(self, work: Callable[[], Value]) -> Value:
        """Call `work` in process 0 alone. Every process gets its result or its error."""
        if self.size == 1:
            return work()
        with self.sync_errors():
            box: list[Any] = [work() if self.is_rank_zero else None]
        dist.broadcast_object_list(box, 0, self._groups["control"])
        return box[0]

    def gather(self, value: Value) -> list[Value]:
        """Return each process's `value`, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self._groups["control"])
        return values

    def group_for(self, device: torch.device) -> Any:
        """Return the process group that carries tensors on `device`."""
        backend = "nccl" if device.type == "cuda" else "gloo"
        if backend not in self._groups:
            self._groups[backend] = dist.new_group(backend=backend)
        return self._groups[backend]


@contextmanager
def process_group(several: bool) -> Iterator[ProcessGroup]:
    """Yield the group of torchrun's processes if there are `several`, or else a group of one."""
    if not several:
        yield ProcessGroup()
        return
    try:
        yield _connect()
    except _EXPECTED:
        raise
    except BaseException as error:
        # The others don't know of this, and an orderly shutdown could wait for them forever.
        atexit.unregister(_disconnect)
        if isinstance(error, dist.DistError) or (
            isinstance(error, RuntimeError) and "gloo" in str(error).lower()
        ):
            raise JobError(
                "Lost contact with another training process: see its log. Run the same command "
                f"again to resume from the last saved step. ({str(error).splitlines()[0]})"
            ) from error
        raise


@cache
def _connect() -> ProcessGroup:
    if dist.is_initialized():
        control = dist.new_group(backend="gloo")
    else:
        store, rank, size = next(dist.rendezvous("env://"))
        store = dist.PrefixStore(fresh_name(store, rank, size), store)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        control = None
        atexit.register(_disconnect)
    return ProcessGroup(dist.get_rank(), dist.get_world_size(), {"control": control})


def fresh_name(store: dist.Store, rank: int, size: int) -> str:
    """Return a new name that all these processes share, to keep their addresses under.

    After a restart, torchrun's store still holds those of the dead processes, and its count of
    restarts can differ between nodes. So process 0 offers a name, and confirms it to each.
    """
    own = secrets.token_hex(8)
    if rank == 0:
        store.set("offer", own)
        for other in range(1, size):
            store.set(store.get(f"{own}/asks/{other}").decode(), own)
        return own
    deadline = time.monotonic() + store.timeout.total_seconds()  # type: ignore[attr-defined]
    while not store.check([own]):
        if time.monotonic() > deadline:
            raise JobError("The first training process did not answer. See the log of node 0.")
        store.set(f"{store.get('offer').decode()}/asks/{rank}", own)
        time.sleep(0.05)
    return store.get(own).decode()


def _disconnect() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
