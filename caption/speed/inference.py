"""The speed pass for captioners."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from caption.models.attention import Attention, Encoded
from caption.models.batches import RegionBatch, to_device
from caption.models.interface import Captioner, Decoder
from caption.models.transformer import MultimodalTransformer
from caption.models.words import LstmOrder
from caption.speed.memory import Recycler
from caption.speed.training import CpuAttention
from multiview_core.speed import onednn
from multiview_core.speed.conversion import Converter, speed_up
from multiview_core.speed.linear import Int8Linear
from multiview_core.speed.recognition import Mlp
from multiview_core.weights.unfilled import unfilled


def fast_copy(network: Captioner, widths: Sequence[int], dtype: torch.dtype) -> Captioner:
    """Return a copy for inference under `autocast(device, dtype)`, for views of these widths."""
    device = network.embedding.weight.device
    converter = _CaptionerConverter(device, dtype, network.fp32_layers, usual_rows=128)
    return speed_up("The captioner", network, converter, partial(_probe, widths))


def _probe(widths: Sequence[int], network: Captioner) -> Tensor:
    """Decode two steps for an image with two random regions in each view."""
    generator, device = np.random.default_rng(0), network.embedding.weight.device
    boxes = np.array([[0, 0, 0.1, 0.1], [0.9, 0.9, 1, 1]], np.float32)
    features = (generator.normal(size=(2, width)).astype(np.float16) for width in widths)
    views = to_device([RegionBatch.of([x], [boxes]) for x in features], device)
    decoder = network.start(network.encode(views), 1, 2)
    tokens = 0, network.embedding.num_embeddings - 1
    scores = torch.cat(
        [decoder.advance(torch.tensor([[token]], device=device)) for token in tokens]
    )
    return scores - scores.mean(dim=-1, keepdim=True)


@dataclass(frozen=True)
class _CaptionerConverter(Converter):
    """In int8, it quantises linear layers, and what passes between them stays in fp32."""

    @property
    def float_type(self) -> torch.dtype:
        return torch.float32 if self.dtype == torch.int8 else self.dtype

    def convert(self, module: Any, name: str = "", owns_input: bool = False) -> None:
        super().convert(module, name, owns_input)
        kind = type(module)
        if kind is Attention:
            module.__class__ = CpuAttention
            if self.dtype == torch.int8:  # bf16 halves the caches that attention reads
                for layer in (module.query, module.key_value):
                    layer.forward = Int8Linear(
                        layer, onednn.float_type(self.dtype), self.usual_rows
                    )
        elif kind is LstmOrder:
            module.gates = self._gates(module.lstm)
        elif kind is MultimodalTransformer and self.device.type == "cpu":
            module.__class__, module.allocate = _CpuTransformer, Recycler()

    def linear(self, layer: nn.Linear) -> Callable[[Tensor], Tensor]:
        if self.dtype == torch.int8:
            return Int8Linear(layer, torch.float32, self.usual_rows)
        return super().linear(layer)

    def mlp(self, mlp: Mlp) -> Callable[[Tensor], Tensor]:
        if self.dtype != torch.int8:
            return super().mlp(mlp)
        first = self.linear(mlp.first)
        second = Int8Linear(mlp.second, torch.float32, self.usual_rows, after_relu=True)
        return lambda x: second(first(x).relu_())

    def _gates(self, lstm: nn.LSTM) -> Callable[[Tensor, Tensor], Tensor]:
        """Join an LSTM's two products into one linear layer."""
        ((input_weight, hidden_weight, input_bias, hidden_bias),) = lstm.all_weights
        with unfilled():
            layer = nn.Linear(lstm.input_size + lstm.hidden_size, 4 * lstm.hidden_size)
        weight = torch.cat([input_weight, hidden_weight], dim=1)
        layer.load_state_dict({"weight": weight, "bias": input_bias + hidden_bias}, assign=True)
        product = self.linear(layer.requires_grad_(False))
        return lambda vectors, hidden: product(torch.cat([vectors, hidden], dim=1))


class _CpuTransformer(MultimodalTransformer):
    """It keeps its caches' memory for the next batch."""

    allocate: Recycler

    def start(self, encoded: Encoded, hypotheses: int, steps: int) -> Decoder:
        decoder: Any = super().start(encoded, hypotheses, steps)
        decoder.allocate = self.allocate
        return decoder
