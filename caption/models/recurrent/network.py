"""The captioner: an LSTM whose state steers what it sees of the feature map at the next step.

Shapes: B images, K hypotheses per image, N captions, P steps of all captions, L cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models.batches import CaptionBatch, Packing, RegionBatch
from caption.models.interface import WINDOW, Captioner, Decoder, Maps, Scored
from caption.models.recurrent.attention import Attended, ProjectedMap, SpatialAttention
from caption.models.recurrent.config import RecurrentConfig
from caption.models.recurrent.grid import FeatureMap, GridEncoder
from caption.models.recurrent.losses import by_caption, discriminative_loss, score_function_loss
from caption.models.recurrent.reader import BidirectionalLstm
from caption.models.recurrent.steps import Steps
from caption.models.words import lstm_update, word_vectors
from caption.text.tokenizer import Tokenizer

Encoded = tuple[FeatureMap, ProjectedMap]


class State(NamedTuple):
    """Each is [N, its width]."""

    hidden: Tensor
    cell: Tensor
    steering: Tensor
    context: Tensor


@dataclass(frozen=True, eq=False)
class Step:
    state: State
    attended: Attended
    code: Tensor
    """What the LSTM read of the image: the context, or z_t in the variational form."""
    posterior: Tensor | None


class RecurrentCaptioner(Captioner):
    fp32_layers = "back_hidden|moving_key"

    def __init__(
        self, config: RecurrentConfig, widths: Sequence[int], tokenizer: Tokenizer
    ) -> None:
        super().__init__()
        self.config, channels, words = config, config.feature_width, 2 * config.reader_width
        self.encoder = GridEncoder(sum(widths), channels, config.grid, config.patch, config.dropout)
        word_width = config.word_width or channels
        self.embedding = nn.Embedding(len(tokenizer), word_width, padding_idx=tokenizer.unknown)
        self.reader = BidirectionalLstm(word_width, config.reader_width)
        self.looking, self.variational = (
            SpatialAttention(config),
            config.make_variational(sum(widths)),
        )
        self.word_gates = nn.Linear(words, 4 * config.width)
        self.gates = nn.Linear(config.width + channels, 4 * config.width)
        self.readout = nn.Linear(words + config.width + channels, channels)
        self.dropout, self.output = nn.Dropout(config.dropout), nn.Linear(channels, len(tokenizer))
        if config.word_width is None:
            self.embedding.weight = self.output.weight

    def encode(self, views: Sequence[RegionBatch], maps: Maps | None = None) -> Encoded:
        feature_map = self.encoder(views)
        return feature_map, self.looking.project(feature_map.values)

    def word_vectors(self, words: Tensor) -> Tensor:
        share = self.config.word_dropout if self.training else 0.0
        return word_vectors(self.embedding, words, share, tied=self.config.word_width is None)

    def blank(self, captions: int, device: torch.device) -> State:
        config = self.config
        widths = config.width, config.width, config.steering_width, config.feature_width
        return State(*(torch.zeros(captions, width, device=device) for width in widths))

    def step(
        self,
        projected: ProjectedMap,
        packing: Packing,
        query: Tensor,
        gates: Tensor,
        state: State,
        draw: bool = False,
    ) -> Step:
        """Take one step. `query` and `gates` are the words' inputs to the attention and the
        LSTM."""
        attended = self.looking(
            projected, packing, query, state.hidden, state.steering, state.context, draw
        )
        code, posterior = attended.context.float(), None
        if self.variational:
            code, posterior = self.variational(code)
        gates = gates + self.gates(torch.cat([state.hidden, code], dim=1))
        state = State(*lstm_update(gates, state.cell), attended.steering, attended.context)
        return Step(state, attended, code, posterior)

    def predict(self, words: Tensor, hidden: Tensor, codes: Tensor) -> Tensor:
        """E w + L_h h + F ẑ, with the three matrices factored through one output layer."""
        joined = self.dropout(torch.cat([words, hidden, codes], dim=1))
        return self.output(self.readout(joined))

    def score(self, encoded: Encoded, captions: CaptionBatch, maps: Maps | None = None) -> Scored:
        (feature_map, projected), order = encoded, Steps.of(captions)
        words = self.dropout(self.reader(self.word_vectors(captions.inputs), captions, order))
        draw = self.training and self.config.attention == "sampled"
        logits, steps = self._unroll(projected, words, order, draw)
        losses = {}
        if draw:
            with torch.no_grad():
                baseline = self._unroll(projected, words, order, draw=False)[0]
                theirs, ours = (
                    F.cross_entropy(scores.float(), captions.targets, reduction="none")
                    for scores in (baseline, logits)
                )
            choices = order.join(
                [step.attended.choice for step in steps if step.attended.choice is not None]
            )
            losses["attention"] = score_function_loss(choices, theirs - ours, captions)
        # Self-critical training scores its own samples, whose words eq. 11 must not favour.
        if self.training and (weight := self.config.discriminative_weight):
            losses["discriminative"] = weight * discriminative_loss(logits, captions)
        if self.training or torch.is_grad_enabled():
            losses |= self._regularisers(feature_map, captions, order, steps)
        if maps is not None:
            maps |= self._maps(feature_map, captions, order, steps)
        return Scored(logits, losses)

    def _unroll(
        self, projected: ProjectedMap, words: Tensor, order: Steps, draw: bool
    ) -> tuple[Tensor, list[Step]]:
        state, steps = self.blank(order.sizes[0], words.device), []
        shares = (order.split(layer(words)) for layer in (self.looking.from_words, self.word_gates))
        for query, gates in zip(*shares, strict=True):
            if len(query) < len(state.hidden):
                state = State(*(part[: len(query)] for part in state))
            steps.append(self.step(projected, order.packing(len(query)), query, gates, state, draw))
            state = steps[-1].state
        hidden = order.join([step.state.hidden for step in steps])
        return self.predict(words, hidden, order.join([step.code for step in steps])), steps

    def _regularisers(
        self, feature_map: FeatureMap, captions: CaptionBatch, order: Steps, steps: list[Step]
    ) -> dict[str, Tensor]:
        """Return the two terms of eq. 14 that β weighs, as means per word."""
        if not self.variational:
            return {}
        hidden = by_caption(order.join([step.state.hidden for step in steps]), captions)
        previous = F.pad(hidden, (0, 0, 1, -1)).flatten(0, 1)[captions.steps]
        posteriors = order.join([step.posterior for step in steps if step.posterior is not None])
        codes = by_caption(order.join([step.code for step in steps]), captions)
        lengths = by_caption(torch.ones_like(captions.steps), captions).sum(dim=1)
        last = hidden[torch.arange(len(hidden), device=hidden.device), lengths - 1]
        summary = torch.cat([last, codes.sum(dim=1) / lengths[:, None]], dim=1)
        images = order.slots.sort().values // order.most_captions
        inputs, present = feature_map.inputs[images], feature_map.present[images]
        weight = self.variational.beta / len(captions.targets)
        return {
            "reconstruction": weight * self.variational.reconstruction(summary, inputs, present),
            "kl": weight * self.variational.kl(posteriors, previous),
        }

    def _maps(
        self, feature_map: FeatureMap, captions: CaptionBatch, order: Steps, steps: list[Step]
    ) -> Maps:
        def by_image(parts: list[Tensor]) -> Tensor:
            return captions.packing.pad(order.join(parts).float())

        # The cubic kernel has negative lobes.
        weights = F.pad(
            by_image([step.attended.weights for step in steps]).clamp(min=1e-12), (0, 2)
        )
        weights = weights.take_along_dim(feature_map.places[:, None], dim=2)
        maps = {("guided", 0): F.normalize(weights, p=1, dim=2, eps=1e-20)[:, None]}
        if self.looking.moving_key:
            maps[WINDOW, 0] = by_image([step.attended.corners(self.config.grid) for step in steps])[
                :, None
            ]
        return maps

    def start(self, encoded: Encoded, hypotheses: int, steps: int) -> Decoder:
        return RecurrentDecoder(self, encoded[1])


class RecurrentDecoder(Decoder):
    def __init__(self, network: RecurrentCaptioner, projected: ProjectedMap) -> None:
        self.network, self.projected = network, projected
        images, device = len(projected.values), projected.values.device
        blank = [*network.blank(images, device), *network.reader.blank(images, device)]
        self.state = [part[:, None] for part in blank]
        """The parts of a `State`, then the reader's, each as [B, K, ...]."""

    def advance(self, words: Tensor) -> Tensor:
        network, packing = self.network, Packing(len(words), words.shape[1], None, None)
        *own, ahead, back = (
            packing.pack(part.expand(*words.shape, *part.shape[2:])) for part in self.state
        )
        read, memory = network.reader.step(network.word_vectors(words.flatten()), [ahead, back])
        query, gates = network.looking.from_words(read), network.word_gates(read)
        step = network.step(self.projected, packing, query, gates, State(*own))
        self.state = [packing.pad(part) for part in (*step.state, *memory)]
        logits = network.predict(read, step.state.hidden, step.code)
        return packing.pad(logits.log_softmax(-1, dtype=torch.float32))

    def reorder(self, parents: Tensor) -> None:
        images = torch.arange(len(parents), device=parents.device)[:, None]
        self.state = [part[images, parents] for part in self.state]

    def keep(self, images: Tensor) -> None:
        self.projected, self.state = (
            self.projected.of_images(images),
            [part[images] for part in self.state],
        )
