"""CUDA graphs on a CPU. As on a GPU, capturing changes no tensor, and a replay runs the captured
operators on the same memory with no Python between them."""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from caption.models import caches, graphs

aten = torch.ops.aten
WAITS = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.masked_select}
"""With these, the host waits for the device."""


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        alias = operator._schema.arguments[0].alias_info
        if alias and alias.is_write:
            self.overwritten.append((args[0], args[0].clone()))
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    def among(self, kinds):
        return [operator for operator, *_ in self.calls if operator.overloadpacket in kinds]


class Graph:
    replays, capturing = 0, None

    def capture_begin(self, pool, capture_error_mode):
        assert not torch.is_inference_mode_enabled()  # or a later capture outside it would raise
        self.captured = Graph.capturing = Operators()

    def capture_end(self):
        Graph.capturing = None
        assert not self.captured.among(WAITS | {aten.lift_fresh})  # nor tensors from the host
        for tensor, before in reversed(self.captured.overwritten):
            tensor.copy_(before)

    def pool(self):
        return (0, 1)

    def replay(self):
        Graph.replays += 1
        for operator, args, kwargs, result in self.captured.calls:
            fresh = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def install(patch):
    def watched(step):
        with Graph.capturing or nullcontext():
            return step()

    honest = graphs.run_and_record
    patch.setattr(graphs, "run_and_record", lambda step, on: honest(lambda: watched(step), on))
    patch.setattr(caches, "uses_graphs", lambda device: True)
    patch.setattr(graphs, "_thread", type(graphs._thread)())
    patch.setattr(Graph, "replays", 0)
    patch.setattr(torch.cuda, "CUDAGraph", Graph)
    patch.setattr(torch.cuda, "Stream", lambda device: Mock())
    patch.setattr(torch.cuda, "current_stream", lambda device: Mock())
    patch.setattr(torch.cuda, "stream", nullcontext)
