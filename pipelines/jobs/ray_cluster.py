"""`--ray`: a pool of Ray actors that compute, while this process alone writes the results.

So a task that Ray runs twice is still stored once, and resuming works as it does without Ray.
"""

import atexit
import logging
import math
import os
import shutil
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from extract.extraction.cluster import Item, Result, Start
from multiview_core.errors import InputError, JobError
from multiview_core.jobs.cores import usable_cores
from multiview_core.jobs.options import JobOptions
from multiview_core.speed import asked_precision
from multiview_core.speed.hardware import Hardware, gpu_count
from pipelines.process.console import quieten_libraries
from pipelines.process.resources import keep_freed_memory

log = logging.getLogger(__name__)

CHUNK_IMAGES = {"cpu": 32, "cuda": 256}
MOST_CORES = {"cpu": 4, "cuda": 8}
"""A worker gets at most this many cores. Beyond them, more workers are faster than more threads."""
RETRIES = 3
PATIENCE_SECONDS = 300

PRIVATE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or a head node reports that its reports are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only; on Linux too, despite the name
}


class _Worker:
    def __init__(self, folder: str, variables: Mapping[str, str]) -> None:
        os.environ.update(variables)
        keep_freed_memory()
        quieten_libraries()
        with suppress(OSError):  # only relative paths need it, and those then say so
            os.chdir(folder)
        self._apply: Callable[[Iterable[Any]], Iterable[Any]] | None = None

    def run(self, setup: list[Any], items: list[Any]) -> list[Any]:
        """Do some items. The first call loads the models, since Ray garbles errors in
        `__init__`."""
        if self._apply is None:
            import ray

            start, hardware, decoders, needs = ray.get(setup[0])
            if needs is not None and not os.path.lexists(needs):
                raise InputError(
                    f"The Ray node {socket.gethostname()} cannot see {needs}. Every node needs "
                    "the input at the same path, on shared storage."
                )
            self._apply = start(hardware, decoders)
        return list(self._apply(items))


class RayCluster:
    """A worker for each GPU, or without GPUs for every few cores, of the nodes there now."""

    def __init__(self, options: JobOptions, home: str | None) -> None:
        import ray

        device, precision = options.device, asked_precision(options.precision)
        alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if device not in (None, "auto", "cpu", "cuda"):
            raise InputError(
                f"With --ray, --device is cpu or cuda, not {device}: Ray assigns GPUs."
            )
        with_cuda = {} if device == "cpu" else _with_cuda(alive)
        on_gpu = device == "cuda" or bool(with_cuda)
        kind, unit = ("cuda", "GPU") if on_gpu else ("cpu", "CPU")
        usable = with_cuda if on_gpu else {k: v for k, v in alive.items() if v.get(unit, 0) >= 1}
        nodes = list(usable.values())
        if not nodes:
            raise InputError(f"No node of the Ray cluster offers a {unit}. Add one that does.")
        least = min(node.get("CPU", 0) // (node["GPU"] if on_gpu else 1) for node in nodes)
        cores = int(min(least, MOST_CORES[kind]))
        self.workers = sum(int(node[unit] // (1 if on_gpu else cores)) for node in nodes)
        self._resources: dict[str, Any] = {"num_cpus": cores, "num_gpus": int(on_gpu)}
        self._decoders = options.workers or max(1, cores if on_gpu else cores // 2)
        self._variables = {} if home is None else {"HOME": home}
        if not on_gpu and (home is not None or precision in ("fp32", "bf16", "fp16")):
            self.hardware = Hardware.choose(kind, precision)
        else:
            self.hardware = _common_hardware(kind, precision, usable)
        log.info(
            "Ray: %d workers on %d nodes, each with %d cores%s.",
            *(self.workers, len(nodes), cores, " and a GPU" * on_gpu),
        )

    def map(
        self, start: Start[Item, Result], items: Iterable[Item], count: int, needs: str | None
    ) -> Generator[Result, None, None]:
        import ray

        size = min(CHUNK_IMAGES[self.hardware.device.type], math.ceil(count / self.workers))
        # In a list, Ray hands on the reference, and a worker fetches the models only once.
        setup = [ray.put((start, self.hardware, self._decoders, needs))]
        kind: Any = ray.remote(max_restarts=-1, max_task_retries=RETRIES, **self._resources)
        actors = [
            kind(_Worker).remote(str(Path.cwd()), self._variables)
            for _ in range(min(self.workers, math.ceil(count / size)))
        ]
        pool, items = ray.util.ActorPool(actors), iter(items)
        try:
            while True:
                while pool.has_free() and (chunk := list(islice(items, size))):
                    pool.submit(lambda actor, chunk: actor.run.remote(setup, chunk), chunk)
                # An actor whose node died waits for room to restart in. At the end, this makes it.
                while (idle := pool.pop_idle()) is not None:
                    ray.kill(idle)
                if not pool.has_next():
                    return
                yield from _next_results(pool)
        finally:
            for actor in actors:
                ray.kill(actor)


def _with_cuda(nodes: Mapping[str, Any]) -> dict[str, Any]:
    """Ray's resource `GPU` also stands for Apple's, and for one that a CPU build cannot use."""
    offering = [name for name, node in nodes.items() if node.get("GPU", 0) >= 1]
    counts = _ask(offering, gpu_count, gpus=1)
    if idle := counts.count(0):
        log.warning("Ray lists GPUs on %d node(s) where torch cannot use CUDA.", idle)
    return {name: nodes[name] for name, count in zip(offering, counts, strict=True) if count}


def _common_hardware(device: str, precision: str | None, nodes: Iterable[str]) -> Hardware:
    """Ask each node for its precision, which only it can tell. Where they differ, it is fp32."""
    gpus = int(device == "cuda")
    first, *others = set(_ask(nodes, lambda: Hardware.choose(device, precision), gpus))
    return Hardware(first.device, default_precision=True) if others else first


def _ask(nodes: Iterable[str], question: Callable[[], Result], gpus: int) -> list[Result]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    asking: Any = ray.remote(num_cpus=0, num_gpus=gpus)(question)
    places = (NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes)
    with _own_errors():
        return ray.get([asking.options(scheduling_strategy=place).remote() for place in places])


def _next_results(pool: Any) -> list[Any]:
    while True:
        try:
            with _own_errors():
                return pool.get_next_unordered(PATIENCE_SECONDS)
        except TimeoutError:
            log.warning(
                "No Ray worker has answered for %d s. Unless the views are slow, the workers lack "
                "resources: see `ray status`.",
                PATIENCE_SECONDS,
            )


@contextmanager
def _own_errors() -> Iterator[None]:
    import ray

    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | JobError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise JobError(
            f"Ray gave up: {' '.join(str(error).split())[:400]} Finished work is saved; run the "
            "same command again to go on."
        ) from error


@contextmanager
def open_cluster(options: JobOptions) -> Iterator[RayCluster | None]:
    """Connect to the cluster that `--ray` names. `True` or `""` means the one that this process is
    connected to, else `$RAY_ADDRESS`, else a new one on this machine for the job's duration."""
    if (address := options.ray) is None or address is False:
        yield None
        return
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray: run `pip install '.[ray]'` in a clone of the project.")
    address = (address if isinstance(address, str) else "") or os.environ.get("RAY_ADDRESS", "")
    if address not in ("", "auto", "local") and ":" not in address:
        raise InputError(
            f"--ray takes HOST:PORT or auto, not {address!r}. Give IMAGES before a bare --ray."
        )
    local = address in ("", "local")
    with ExitStack() as stack:
        with _variables(PRIVATE_RAY if local else {}):
            import ray

            if ray.is_initialized():
                local = False
            else:
                _connect(None if local else address, stack)
        yield RayCluster(options, str(Path.home()) if local else None)


def _connect(address: str | None, stack: ExitStack) -> None:
    import ray

    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    variables = {}
    if address is None:
        options |= {"include_dashboard": False, "num_cpus": usable_cores()}
        variables = private_home()
    stack.callback(ray.shutdown)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with _variables(variables):
            ray.init(address or "local", **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise JobError(f"Cannot reach the Ray cluster {address or 'here'}: {error}") from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's would end the job without saving


@cache  # a process reads its token once, so each of its clusters must find that same one
def private_home() -> dict[str, str]:
    """Return the variables for starting a head node. Even with usage reports off, it asks the
    clouds' metadata addresses where it is, unless its home holds a cluster config."""
    folder, token = Path(tempfile.mkdtemp()), Path(".ray/auth_token")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    if os.access(Path.home() / token, os.R_OK):
        (folder / token.parent).mkdir(0o700)
        shutil.copy(Path.home() / token, folder / token)
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
