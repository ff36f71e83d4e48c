"""The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), with all three of its encoders.

Equation numbers are the paper's. Shapes: B images, K hypotheses per image, H heads, D width,
P packed rows, Q slots per image, T steps. `x` is regions and `y` is words, both [P, D].
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption import checks
from caption.batches import CaptionBatch, Packing, RegionBatch
from caption.decoding import graphs
from caption.decoding.caches import FixedDecoder, GrowingDecoder, Remember
from caption.decoding.memory import Allocate, Recycler
from caption.models.attention import AddNorm, Attention, FeedForward, Sources
from caption.models.interface import Architecture, Captioner, Decoder, Maps, Scored
from caption.models.linear import Linear
from caption.models.words import LstmOrder, PositionalOrder, word_vectors
from caption.text.vocabulary import UNKNOWN
from multiview_core.errors import InputError

if TYPE_CHECKING:
    from caption.inputs import ModelInputs

CACHED_VALUES = 800 * 512
"""A CPU encodes images in groups with about this many values, P × D, which stay in its cache.
More than two threads get more, so that each has enough to do."""


@dataclass(frozen=True)
class TransformerConfig(Architecture):
    """The defaults are the paper's, and saved models rely on them for any setting they lack."""

    presets: ClassVar = ("tiny", "small", "paper")
    adjustable: ClassVar = ("dropout", "attention_dropout", "word_dropout")

    encoder: Literal["auto", "single", "amv", "umv"] = "auto"
    """`auto` is `single` for one view, and otherwise the store's mode."""
    width: int = 512
    heads: int = 8
    encoder_blocks: int = 6
    decoder_blocks: int = 6
    feedforward_ratio: int = 4
    dropout: float = 0.1
    attention_dropout: float = 0.1
    word_width: int | None = 300
    """Of random word vectors; GloVe's have the width of their file. With None, a word's vector
    is its row of the output layer."""
    word_order: Literal["lstm", "positional"] = "lstm"
    word_dropout: float = 0.0
    """The share of input words read as unknown in training, which makes the image matter more."""
    normalize_features: bool = False
    """Give each region's features zero mean and unit variance, so that views weigh alike."""
    box_geometry: bool = False
    """Add a projection of each region's corners and area to its features."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "width", "heads", "feedforward_ratio", "word_width")
        checks.at_least(self, 1, "encoder_blocks", "decoder_blocks")
        checks.fraction(self, "dropout", "attention_dropout", "word_dropout")
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")

    def resolved(self, inputs: "ModelInputs") -> "TransformerConfig":
        views = ",".join(inputs.names)
        if len(inputs.views) == 1:
            if self.encoder == "umv":
                raise InputError(f"The umv encoder needs two views or more, but has only {views}.")
            return replace(self, encoder="single")
        if self.encoder == "single":
            raise InputError(f"The single encoder takes one view of {views}: --set views=NAME.")
        if self.encoder == "amv" and not inputs.aligned:
            raise InputError(
                "The amv encoder needs views of the same boxes, but the store's mode is umv and "
                "they are not equal grids. Use --set encoder=umv, or extract again with --mode amv."
            )
        if self.encoder != "auto":
            return self
        return replace(self, encoder="umv" if inputs.box_source is None else "amv")

    def build(self, widths: Sequence[int], vocabulary_size: int) -> "MultimodalTransformer":
        return MultimodalTransformer(self, widths, vocabulary_size)

    def attention(self, to_itself: bool = False) -> Attention:
        return Attention(self.width, self.heads, self.attention_dropout, to_itself)


class EncoderBlock(nn.Module):
    """Eq. 6 and 7. In UMV, attention to each other view (eq. 12 and 13) replaces eq. 6."""

    def __init__(self, config: TransformerConfig, other_views: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(
            config.attention(to_itself=not other_views) for _ in range(other_views or 1)
        )
        self.attention_norm = AddNorm(config.width, config.dropout)
        self.feedforward = FeedForward(config.width, config.feedforward_ratio, config.dropout)
        self.feedforward_norm = AddNorm(config.width, config.dropout)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        others: Sequence[tuple[Tensor, Packing]],
        maps: dict[str, Tensor] | None,
    ) -> Tensor:
        updates = []
        for number, view in enumerate(others or [(x, packing)]):
            attention = self.attentions[number]
            assert isinstance(attention, Attention)
            sources = attention.sources(*view)
            updates.append(attention(x, packing, sources))
            if maps is not None:
                kind = f"view:{number + 1}" if others else "regions"
                maps[kind] = attention.weights(x, packing, sources)
        x = self.attention_norm(x, sum(updates[1:], updates[0]))
        return self.feedforward_norm(x, self.feedforward(x))


class DecoderBlock(nn.Module):
    """Eq. 9 to 11."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.self_attention = config.attention(to_itself=True)
        self.self_norm = AddNorm(config.width, config.dropout)
        self.guided_attention = config.attention()
        self.guided_norm = AddNorm(config.width, config.dropout)
        self.feedforward = FeedForward(config.width, config.feedforward_ratio, config.dropout)
        self.feedforward_norm = AddNorm(config.width, config.dropout)

    def forward(
        self,
        y: Tensor,
        packing: Packing,
        words: Sources,
        regions: Sources,
        maps: dict[str, Tensor] | None = None,
    ) -> Tensor:
        if maps is not None:
            maps["words"] = self.self_attention.weights(y, packing, words)
        y = self.self_norm(y, self.self_attention(y, packing, words))
        if maps is not None:
            maps["guided"] = self.guided_attention.weights(y, packing, regions)
        y = self.guided_norm(y, self.guided_attention(y, packing, regions))
        return self.feedforward_norm(y, self.feedforward(y))


class MultimodalTransformer(Captioner):
    def __init__(
        self, config: TransformerConfig, widths: Sequence[int], vocabulary_size: int
    ) -> None:
        super().__init__()
        self.config = config
        streams = list(widths) if config.encoder == "umv" else [sum(widths)]
        extra = 5 if config.box_geometry else 0
        self.projections = nn.ModuleList(Linear(w + extra, config.width) for w in streams)
        self.encoder = nn.ModuleList(
            EncoderBlock(config, len(streams) - 1) for _ in range(config.encoder_blocks)
        )
        word_width = config.word_width or config.width
        self.embedding = nn.Embedding(vocabulary_size, word_width, padding_idx=UNKNOWN)
        order = LstmOrder if config.word_order == "lstm" else PositionalOrder
        self.word_order: LstmOrder | PositionalOrder = order(word_width, config.width)
        self.decoder = nn.ModuleList(DecoderBlock(config) for _ in range(config.decoder_blocks))
        self.output = Linear(config.width, vocabulary_size)
        if config.word_width is None:
            self.embedding.weight = self.output.weight
        self.allocate: Allocate = torch.Tensor.new_empty

    def fuse(self) -> None:
        self.allocate = Recycler()

    def word_vectors(self, words: Tensor) -> Tensor:
        share = self.config.word_dropout if self.training else 0.0
        return word_vectors(self.embedding, words, share, tied=self.config.word_width is None)

    def decoder_blocks(self) -> list[DecoderBlock]:
        return list(self.decoder)  # type: ignore[arg-type]

    def encode(self, views: Sequence[RegionBatch], maps: Maps | None = None) -> list[Sources]:
        """The attended regions (eq. 5), as each decoder block's keys and values."""
        whole = views[0].packing
        values = CACHED_VALUES * max(1, torch.get_num_threads() // 2)
        group = max(1, values // (whole.slots * self.config.width))
        in_groups = views[0].features.is_cpu and maps is None and not torch.is_grad_enabled()
        if not in_groups or group >= whole.images:
            return self._encode(views, maps)
        joined = None
        for start in range(0, whole.images, group):
            found = self._encode([view.part(start, start + group) for view in views], None)
            if joined is None:
                keys = found[0].keys
                joined = self.allocate(keys, (len(found), 2, whole.images, *keys.shape[1:]))
            for pair, sources in zip(joined[:, :, start : start + group], found, strict=True):
                pair[0], pair[1] = sources.keys, sources.values
        assert joined is not None
        return [Sources(keys, values, whole.mask) for keys, values in joined]

    def _encode(self, views: Sequence[RegionBatch], maps: Maps | None) -> list[Sources]:
        streams = [[view] for view in views] if self.config.encoder == "umv" else [views]
        (x, packing), *others = (
            (projection(self._joined(stream)), stream[0].packing)
            for projection, stream in zip(self.projections, streams, strict=True)
        )
        for number, block in enumerate(self.encoder):
            found: dict[str, Tensor] | None = None if maps is None else {}
            x = block(x, packing, others, found)
            _record(maps, found, number)
        return [block.guided_attention.sources(x, packing) for block in self.decoder_blocks()]

    def score(
        self, encoded: list[Sources], captions: CaptionBatch, maps: Maps | None = None
    ) -> Scored:
        packing = captions.packing
        y = self.word_order(self.word_vectors(captions.inputs))
        y = y.flatten(0, 1).index_select(0, captions.steps)
        # An image's captions share a row, so a word sees those from its own caption's start to
        # itself. An empty slot has position 0, and so sees itself alone.
        slots = torch.arange(packing.slots, device=y.device)
        behind = slots[:, None] - slots
        mask = ((behind >= 0) & (behind <= packing.pad(captions.position)[..., None]))[:, None]
        for number, (block, regions) in enumerate(zip(self.decoder_blocks(), encoded, strict=True)):
            found: dict[str, Tensor] | None = None if maps is None else {}
            words = replace(block.self_attention.sources(y, packing), mask=mask)
            y = block(y, packing, words, regions, found)
            _record(maps, found, number)
        return Scored(self.output(y))

    def start(self, encoded: list[Sources], hypotheses: int, steps: int) -> Decoder:
        images, device = len(encoded[0].keys), encoded[0].keys.device
        blank = self.word_order.blank(images * hypotheses, device)
        state = blank.unflatten(0, (images, hypotheses))
        kind = FixedDecoder if graphs.suit(device) else GrowingDecoder
        return kind(self._step, encoded, state, steps, self.allocate)

    def _step(
        self,
        words: Tensor,
        position: Tensor,
        state: Tensor,
        regions: Sequence[Sources],
        remember: Remember,
    ) -> tuple[Tensor, Tensor]:
        packing = Packing(len(words), words.shape[1], None, None)
        vectors = self.word_vectors(words.flatten())
        y, state = self.word_order.step(vectors, position, packing.pack(state))
        for number, block in enumerate(self.decoder_blocks()):
            seen = remember(number, block.self_attention.sources(y, packing))
            y = block(y, packing, seen, regions[number])
        return packing.pad(self.output(y).log_softmax(-1, dtype=torch.float32)), packing.pad(state)

    def _joined(self, views: Sequence[RegionBatch]) -> Tensor:
        parts = [view.features.float() for view in views]
        if self.config.normalize_features:
            parts = [F.layer_norm(part, part.shape[1:]) for part in parts]
        if self.config.box_geometry:
            boxes = views[0].boxes
            area = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1, keepdim=True)
            parts.append(torch.cat([boxes, area], dim=1) * 8 - 4)  # wide, to count among many
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _record(maps: Maps | None, found: dict[str, Tensor] | None, block: int) -> None:
    if maps is not None and found is not None:
        maps.update({(kind, block): weights for kind, weights in found.items()})
