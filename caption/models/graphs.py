"""Replaying a decoding step as a CUDA graph: one launch in place of hundreds."""

import os
import threading
from collections.abc import Callable

import torch
from torch import Tensor

SWITCH = "MULTIVIEW_CAPTION_CUDA_GRAPHS"

_thread = threading.local()


def uses_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get(SWITCH) != "0"


class Replay:
    """Calls a step once, and from then on replays it.

    So the step must keep all its state in tensors that it changes in place, and read none of them
    on the host.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._recorded: tuple[Callable[[], None], Tensor] | None = None

    def __call__(self, step: Callable[[], Tensor]) -> Tensor:
        if self._recorded is None:
            first, replay, output = run_and_record(step, self.device)
            self._recorded = replay, output
            return first
        replay, output = self._recorded
        replay()
        return output.clone()  # the next replay of any graph may overwrite it


def run_and_record(
    step: Callable[[], Tensor], device: torch.device
) -> tuple[Tensor, Callable[[], None], Tensor]:
    """Return the step's result, a function that replays it, and the tensor that a replay fills.

    `torch.cuda.graph` would wait for the GPU and empty the allocator's cache at every batch.
    Instead, a thread's graphs share one stream and one pool, which the latest graph keeps alive.
    """
    latest = vars(_thread).setdefault("latest", {})
    stream, previous = latest.get(device) or (torch.cuda.Stream(device), None)
    main, graph = torch.cuda.current_stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(main)
    try:
        with torch.cuda.stream(stream):
            first = step()  # also lets the libraries set themselves up, which they can't in a graph
            # The threads that load batches go on pinning memory.
            pool = None if previous is None else previous.pool()
            # The first capture makes tensors that later ones write to (pytorch/pytorch#166792).
            with torch.inference_mode(False):
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                output = step()
            finally:
                graph.capture_end()
    finally:
        main.wait_stream(stream)
    latest[device] = stream, graph
    return first, graph.replay, output
