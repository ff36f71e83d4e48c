"""Building a network whose weights are about to be loaded, at no cost in time or memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


@contextmanager
def unfilled() -> Iterator[None]:
    """Build layers on the meta device in this block. Load their tensors with `assign=True`."""
    with torch.device("meta"), _NoRandomDraws():
        yield


class _NoRandomDraws(TorchFunctionMode):
    """On the meta device, a draw imports torch's compiler, which takes as long as torch itself."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function.__name__.endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})
