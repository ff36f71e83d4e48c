"""The bidirectional LSTM over a caption (section 3.1.2).

Run over a whole caption, its backward half would show each step the words to come. So each step has
a backward pass of its own, from its latest word to the start.

Shapes: N captions, T steps, P steps of all captions, R width of a direction.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from caption.models.batches import CaptionBatch
from caption.models.recurrent.steps import Steps
from caption.models.words import LstmOrder, lstm_update


class BidirectionalLstm(nn.Module):
    def __init__(self, word_width: int, width: int) -> None:
        super().__init__()
        self.ahead = LstmOrder(word_width, width)
        self.back_input = nn.Linear(word_width, 4 * width)
        self.back_hidden = nn.Linear(width, 4 * width)

    def forward(self, vectors: Tensor, captions: CaptionBatch, steps: Steps) -> Tensor:
        """Return both directions' states [P, 2 R] for the word vectors [N, T, word width]."""
        ahead, vectors = (
            rows.flatten(0, 1).index_select(0, captions.steps)
            for rows in (self.ahead(vectors), vectors)
        )
        gates = self.back_input(vectors).float()
        # After `lag` words, only the steps from that position on have more to read.
        starts = [sum(steps.sizes[:lag]) for lag in range(len(steps.sizes))]
        back = self._read_back(
            gates.index_select(0, steps.order[start:] - lag) for lag, start in enumerate(starts)
        )
        return torch.cat([ahead, back.index_select(0, steps.restore)], dim=1)

    def blank(self, captions: int, device: torch.device) -> list[Tensor]:
        """Return an empty state: the forward LSTM's, and the backward one's input for each word."""
        ahead = self.ahead.blank(captions, device)
        return [ahead, ahead.new_zeros(captions, 0, 4 * ahead.shape[2])]

    def step(self, vectors: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        ahead, memory = self.ahead.step(vectors, vectors.new_zeros(()), state[0])
        gates = torch.cat([self.back_input(vectors).float()[:, None], state[1]], dim=1)
        return torch.cat([ahead, self._read_back(gates.unbind(1))], dim=1), [memory, gates]

    def _read_back(self, inputs: Iterable[Tensor]) -> Tensor:
        """Run the backward LSTM, and return each row's last state. Earlier rows may end first."""
        first, *others = inputs
        hidden, cell = lstm_update(first + self.back_hidden.bias, first.new_zeros(()))
        done = []
        with torch.autocast(first.device.type, enabled=False):  # bf16 is slow on ever new shapes
            for gates in others:
                ended = len(hidden) - len(gates)
                finished, hidden = hidden.split([ended, len(gates)])
                done.append(finished)
                hidden, cell = lstm_update(gates + self.back_hidden(hidden), cell[ended:])
        return torch.cat([*done, hidden])
