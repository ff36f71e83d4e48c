"""Word vectors, and how they learn their order: an LSTM, or the positional encoding (Table Ia).

Shapes: N captions, T steps, D width. A state is [N, ...], so that hypotheses can be reordered.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models import onednn
from caption.models.linear import Linear
from caption.text.vocabulary import UNKNOWN


def word_vectors(embedding: nn.Embedding, words: Tensor, dropped: float, tied: bool) -> Tensor:
    """The unknown word's vector is zero, as in the paper, and so is a share of the others."""
    known = words != UNKNOWN
    if dropped:
        known &= torch.rand(words.shape, device=words.device) >= dropped
    # The rows of a `tied` output layer are far shorter than an LSTM's inputs should be.
    return embedding(words) * (known[..., None] * (embedding.embedding_dim**0.5 if tied else 1.0))


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden state and cell, from gates in the order of `nn.LSTM`'s."""
    admit, forget, candidate, reveal = gates.float().chunk(4, dim=-1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return reveal.sigmoid() * cell.tanh(), cell


def lstm_autocast() -> torch.autocast:
    """A CPU has a low-precision LSTM only in bf16, and only if it has those instructions."""
    asked = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return torch.autocast("cpu", enabled=asked and onednn.has_bf16())


class LstmOrder(nn.Module):
    def __init__(self, word_width: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(word_width, width, batch_first=True)
        self.from_input: Linear | None = None
        self.from_hidden: Linear | None = None

    def fuse(self) -> None:
        ((input_weight, hidden_weight, input_bias, hidden_bias),) = self.lstm.all_weights
        self.from_input = Linear.of(input_weight, input_bias)
        self.from_hidden = Linear.of(hidden_weight, hidden_bias)

    def forward(self, vectors: Tensor) -> Tensor:
        with lstm_autocast():
            return self.lstm(vectors)[0].float()

    def blank(self, captions: int, device: torch.device) -> Tensor:
        return torch.zeros(captions, 2, self.lstm.hidden_size, device=device)

    def step(self, vectors: Tensor, position: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` for one step, written out since `nn.LSTM` repacks its weights on each call."""
        if self.from_input is not None and self.from_hidden is not None:
            gates = self.from_input(vectors) + self.from_hidden(state[:, 0])
        else:
            ((input_weight, hidden_weight, input_bias, hidden_bias),) = self.lstm.all_weights
            gates = F.linear(vectors, input_weight, input_bias)
            gates = gates + F.linear(state[:, 0], hidden_weight, hidden_bias)
        hidden, cell = lstm_update(gates, state[:, 1])
        return hidden, torch.stack([hidden, cell], dim=1)


class PositionalOrder(nn.Module):
    def __init__(self, word_width: int, width: int) -> None:
        super().__init__()
        self.width, self.projection = width, Linear(word_width, width)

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
