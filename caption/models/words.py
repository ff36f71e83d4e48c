"""Word vectors, and how they learn their order: an LSTM, or the positional encoding (Table Ia).

Shapes: N captions, T steps, D width. A state is [N, ...], so that hypotheses can be reordered.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def word_vectors(embedding: nn.Embedding, words: Tensor, dropped: float, tied: bool) -> Tensor:
    """Look words up. The unknown word, and a `dropped` share of the others, get a zero vector."""
    known: Any = words != embedding.padding_idx
    if dropped:
        known &= torch.rand(words.shape, device=words.device) >= dropped
    # The rows of a `tied` output layer are far shorter than an LSTM's inputs should be.
    return embedding(words) * (known[..., None] * (embedding.embedding_dim**0.5 if tied else 1.0))


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next hidden state and cell, from gates in the order of `nn.LSTM`'s."""
    input_gate, forget_gate, candidate, output_gate = gates.float().chunk(4, dim=-1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


class LstmOrder(nn.Module):
    def __init__(self, word_width: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(word_width, width, batch_first=True)

    def forward(self, vectors: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # most CPUs have no low-precision LSTM
            return self.lstm(vectors)[0].float()

    def blank(self, captions: int, device: torch.device) -> Tensor:
        return torch.zeros(captions, 2, self.lstm.hidden_size, device=device)

    def step(self, vectors: Tensor, position: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Do one step of `forward`. A state is the hidden state and the cell, as [N, 2, D]."""
        hidden, cell = lstm_update(self.gates(vectors, state[:, 0]), state[:, 1])
        return hidden, torch.stack([hidden, cell], dim=1)

    def gates(self, vectors: Tensor, hidden: Tensor) -> Tensor:
        ((input_weight, hidden_weight, input_bias, hidden_bias),) = self.lstm.all_weights
        from_input = F.linear(vectors, input_weight, input_bias)
        return from_input + F.linear(hidden, hidden_weight, hidden_bias)


class PositionalOrder(nn.Module):
    def __init__(self, word_width: int, width: int) -> None:
        super().__init__()
        self.width, self.projection = width, nn.Linear(word_width, width)

    def forward(self, vectors: Tensor, first: int | Tensor = 0) -> Tensor:
        width, device = self.width, vectors.device
        positions = torch.arange(vectors.shape[1], device=device) + first
        angles = positions[:, None] * 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        return self.projection(vectors) + waves[:, :width]

    def blank(self, captions: int, device: torch.device) -> Tensor:
        return torch.zeros(captions, 0, device=device)

    def step(self, vectors: Tensor, position: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self(vectors[:, None], position)[:, 0], state
