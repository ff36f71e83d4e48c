"""The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), with all three of its encoders.

Equation numbers are the paper's. Shapes: B images, K hypotheses per image, H heads, D width,
P packed rows, Q slots per image, T steps. `x` is regions and `y` is words, both [P, D].
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models.attention import AddNorm, Attention, FeedForward, KeyValues
from caption.models.batches import CaptionBatch, Packing, RegionBatch
from caption.models.caches import Remember, cached_decoder
from caption.models.inputs import ModelInputs
from caption.models.interface import Architecture, Captioner, Decoder, Maps, Scored
from caption.models.words import LstmOrder, PositionalOrder, word_vectors
from caption.text.tokenizer import Tokenizer
from multiview_core.errors import InputError
from multiview_core.settings import checks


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
    """The width of word vectors, unless they are GloVe's, which have the width of their file. With
    None, a word's vector is its row of the output layer."""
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
        checks.at_most(self, 256, "encoder_blocks", "decoder_blocks", "feedforward_ratio")
        checks.at_most(self, 65_536, "width", "word_width")
        checks.fraction(self, "dropout", "attention_dropout", "word_dropout")
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")

    def resolved(self, inputs: ModelInputs) -> "TransformerConfig":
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

    def build(self, widths: Sequence[int], tokenizer: Tokenizer) -> "MultimodalTransformer":
        return MultimodalTransformer(self, widths, tokenizer)

    def attention(self, kind: str, block: int) -> Attention:
        return Attention(self.width, self.heads, self.attention_dropout, (kind, block))


class EncoderBlock(nn.Module):
    """Eq. 6 and 7. In UMV, attention to each other view (eq. 12 and 13) replaces eq. 6."""

    def __init__(self, config: TransformerConfig, block: int, views: int) -> None:
        super().__init__()
        kinds = [f"view:{number}" for number in range(1, views)] or ["regions"]
        self.attentions: Any = nn.ModuleList(config.attention(kind, block) for kind in kinds)
        self.attention_norm = AddNorm(config.width, config.dropout)
        self.feedforward = FeedForward(config.width, config.feedforward_ratio, config.dropout)
        self.feedforward_norm = AddNorm(config.width, config.dropout)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        others: Sequence[tuple[Tensor, Packing]],
        maps: Maps | None,
    ) -> Tensor:
        first, *rest = (
            attention(x, packing, attention.project(*view), maps)
            for attention, view in zip(self.attentions, others or [(x, packing)], strict=True)
        )
        x = self.attention_norm(x, sum(rest, first))
        return self.feedforward_norm(x, self.feedforward(x))


class DecoderBlock(nn.Module):
    """Eq. 9 to 11: attention to the words so far, then to the regions, then the feed-forward."""

    def __init__(self, config: TransformerConfig, block: int) -> None:
        super().__init__()
        self.self_attention = config.attention("words", block)
        self.self_norm = AddNorm(config.width, config.dropout)
        self.guided_attention = config.attention("guided", block)
        self.guided_norm = AddNorm(config.width, config.dropout)
        self.feedforward = FeedForward(config.width, config.feedforward_ratio, config.dropout)
        self.feedforward_norm = AddNorm(config.width, config.dropout)

    def forward(
        self,
        y: Tensor,
        packing: Packing,
        words: KeyValues,
        regions: KeyValues,
        maps: Maps | None = None,
    ) -> Tensor:
        y = self.self_norm(y, self.self_attention(y, packing, words, maps))
        y = self.guided_norm(y, self.guided_attention(y, packing, regions, maps))
        return self.feedforward_norm(y, self.feedforward(y))


class MultimodalTransformer(Captioner):
    def __init__(
        self, config: TransformerConfig, widths: Sequence[int], tokenizer: Tokenizer
    ) -> None:
        super().__init__()
        self.config = config
        streams = list(widths) if config.encoder == "umv" else [sum(widths)]
        extra = 5 if config.box_geometry else 0
        self.projections = nn.ModuleList(nn.Linear(w + extra, config.width) for w in streams)
        self.encoder = nn.ModuleList(
            EncoderBlock(config, block, len(streams)) for block in range(config.encoder_blocks)
        )
        word_width = config.word_width or config.width
        self.embedding = nn.Embedding(len(tokenizer), word_width, padding_idx=tokenizer.unknown)
        order = LstmOrder if config.word_order == "lstm" else PositionalOrder
        self.word_order: LstmOrder | PositionalOrder = order(word_width, config.width)
        self.decoder: Any = nn.ModuleList(
            DecoderBlock(config, block) for block in range(config.decoder_blocks)
        )
        self.output = nn.Linear(config.width, len(tokenizer))
        if config.word_width is None:
            self.embedding.weight = self.output.weight

    def word_vectors(self, words: Tensor) -> Tensor:
        share = self.config.word_dropout if self.training else 0.0
        return word_vectors(self.embedding, words, share, tied=self.config.word_width is None)

    def encode(self, views: Sequence[RegionBatch], maps: Maps | None = None) -> list[KeyValues]:
        """Return the attended regions (eq. 5), as each decoder block's keys and values."""
        streams = [[view] for view in views] if self.config.encoder == "umv" else [views]
        (x, packing), *others = (
            (projection(self._joined(stream)), stream[0].packing)
            for projection, stream in zip(self.projections, streams, strict=True)
        )
        for block in self.encoder:
            x = block(x, packing, others, maps)
        return [block.guided_attention.project(x, packing) for block in self.decoder]

    def score(
        self, encoded: list[KeyValues], captions: CaptionBatch, maps: Maps | None = None
    ) -> Scored:
        packing = captions.packing
        y = self.word_order(self.word_vectors(captions.inputs))
        y = y.flatten(0, 1).index_select(0, captions.steps)
        # An image's captions share a row, so a word sees those from its own caption's start to
        # itself. An empty slot has position 0, and so sees itself alone.
        slots = torch.arange(packing.slots, device=y.device)
        behind = slots[:, None] - slots
        mask = ((behind >= 0) & (behind <= packing.pad(captions.position)[..., None]))[:, None]
        for block, regions in zip(self.decoder, encoded, strict=True):
            words = replace(block.self_attention.project(y, packing), mask=mask)
            y = block(y, packing, words, regions, maps)
        return Scored(self.output(y))

    def start(self, encoded: list[KeyValues], hypotheses: int, steps: int) -> Decoder:
        images, device = len(encoded[0].keys), encoded[0].keys.device
        blank = self.word_order.blank(images * hypotheses, device)
        return cached_decoder(self._step, encoded, blank.unflatten(0, (images, hypotheses)), steps)

    def _step(
        self,
        words: Tensor,
        position: Tensor,
        state: Tensor,
        regions: Sequence[KeyValues],
        remember: Remember,
    ) -> tuple[Tensor, Tensor]:
        """Do for one new word of each hypothesis what `score` does for whole captions."""
        packing = Packing(len(words), words.shape[1], None, None)
        vectors = self.word_vectors(words.flatten())
        y, state = self.word_order.step(vectors, position, packing.pack(state))
        for number, block in enumerate(self.decoder):
            seen = remember(number, block.self_attention.project(y, packing))
            y = block(y, packing, seen, regions[number])
        return packing.pad(self.output(y).log_softmax(-1, dtype=torch.float32)), packing.pad(state)

    def _joined(self, views: Sequence[RegionBatch]) -> Tensor:
        """Concatenate each region's features from aligned views."""
        parts = [view.features.float() for view in views]
        if self.config.normalize_features:
            parts = [F.layer_norm(part, part.shape[1:]) for part in parts]
        if self.config.box_geometry:
            boxes = views[0].boxes
            area = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1, keepdim=True)
            parts.append(torch.cat([boxes, area], dim=1) * 8 - 4)  # wide, to count among many
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
