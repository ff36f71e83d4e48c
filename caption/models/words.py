"""How word vectors learn their order: an LSTM, or the positional encoding (Table Ia).

Shapes: N captions, T steps, D width. A state is [N, ...], so that hypotheses can be reordered.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LstmOrder(nn.Module):
    def __init__(self, word_width: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(word_width, width, batch_first=True)

    def forward(self, vectors: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # few CPUs have a low-precision LSTM
            return self.lstm(vectors)[0]

    def step(self, vectors: Tensor, position: int, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """`forward` for one step, written out since `nn.LSTM` repacks its weights on each call."""
        ((input_weight, hidden_weight, input_bias, hidden_bias),) = self.lstm.all_weights
        if state is None:
            state = vectors.new_zeros(len(vectors), 2, self.lstm.hidden_size)
        gates = F.linear(vectors, input_weight, input_bias)
        gates = gates + F.linear(state[:, 0], hidden_weight, hidden_bias)
        admit, forget, candidate, reveal = gates.float().chunk(4, dim=-1)
        cell = forget.sigmoid() * state[:, 1] + admit.sigmoid() * candidate.tanh()
        hidden = reveal.sigmoid() * cell.tanh()
        return hidden, torch.stack([hidden, cell], dim=1)


class PositionalOrder(nn.Module):
    def __init__(self, word_width: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(word_width, width)

    def forward(self, vectors: Tensor, first: int = 0) -> Tensor:
        width, device = self.projection.out_features, vectors.device
        positions = torch.arange(first, first + vectors.shape[1], device=device)
        angles = positions[:, None] * 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        return self.projection(vectors) + waves[:, :width]

    def step(self, vectors: Tensor, position: int, state: None) -> tuple[Tensor, None]:
        return self(vectors[:, None], position)[:, 0], None
