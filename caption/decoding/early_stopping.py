"""When a search stops, and which finished images it drops on the way. Neither changes a caption."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from caption.models.interface import Decoder

DROP_SHARE = 1 / 8
"""Finished images are dropped once they are this share of the batch. Each new size of batch needs
kernels of its own."""


class EarlyStopping:
    """Its methods take a flag for each of the decoder's images, true while it is unfinished."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self._asked: deque[tuple[Tensor, Callable[[], bool]]] = deque()

    def is_over(self, unfinished: Tensor) -> bool:
        """A fixed decoder is never waited for, so the answer may come some steps late."""
        if not self.decoder.fixed:
            return not unfinished.any()
        self._asked.append(send_to_host(unfinished.any()))
        while self._asked and self._asked[0][1]():
            if not self._asked.popleft()[0]:
                return True
        return False

    def drop(self, unfinished: Tensor) -> Tensor | None:
        """The images that the decoder has now, if it dropped any. The last ones fill the gaps."""
        if self.decoder.fixed:
            return None
        left = int(unfinished.sum())
        if left > len(unfinished) * (1 - DROP_SHARE):
            return None
        kept = torch.arange(left, device=unfinished.device)
        kept[~unfinished[:left]] = unfinished[left:].nonzero()[:, 0] + left
        self.decoder.keep(kept)
        return kept


def send_to_host(value: Tensor) -> tuple[Tensor, Callable[[], bool]]:
    """A copy that is on its way, and a function that says whether it has arrived."""
    if not value.is_cuda:
        return value, lambda: True
    copy, event = value.to("cpu", non_blocking=True), torch.cuda.Event()
    event.record(torch.cuda.current_stream(value.device))
    return copy, event.query
