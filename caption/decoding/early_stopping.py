"""When a search stops, and which finished images it drops on the way. Neither changes a caption."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from caption.models.interface import Decoder


class EarlyStopping:
    """Ends a search, given a flag for each of the decoder's images that is still unfinished."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self._asked: deque[tuple[Tensor, Callable[[], bool]]] = deque()

    def is_over(self, unfinished: Tensor) -> bool:
        """Return whether all have finished. Under a CUDA graph the answer may be steps late."""
        if not self.decoder.fixed:
            return not unfinished.any()
        self._asked.append(send_to_host(unfinished.any()))
        while self._asked and self._asked[0][1]():
            if not self._asked.popleft()[0]:
                return True
        return False

    def drop(self, unfinished: Tensor) -> Tensor | None:
        """Drop any finished images, and return those kept. The last ones move into the gaps."""
        if self.decoder.fixed:
            return None
        left = int(unfinished.sum())
        if left == len(unfinished):
            return None
        kept = torch.arange(left, device=unfinished.device)
        kept[~unfinished[:left]] = unfinished[left:].nonzero()[:, 0] + left
        self.decoder.keep(kept)
        return kept


def send_to_host(value: Tensor) -> tuple[Tensor, Callable[[], bool]]:
    """Start a copy to the host. Return it, with a function that says whether it has arrived."""
    if not value.is_cuda:
        return value, lambda: True
    copy, event = value.to("cpu", non_blocking=True), torch.cuda.Event()
    event.record(torch.cuda.current_stream(value.device))
    return copy, event.query
