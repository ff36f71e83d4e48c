"""The Multimodal Transformer (Yu, Li, Yu and Huang, 2019), with all three of its encoders.

Two additions are not the paper's: views that are added beside the encoder's, and pointers to names.

Equation numbers are the paper's. Shapes: B images, K hypotheses per image, H heads, D width,
P packed rows, Q slots per image, T steps. `x` is regions and `y` is words, both [P, D].
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from caption.models.attention import AddNorm, Attention, Encoded, FeedForward, KeyValues
from caption.models.batches import CaptionBatch, Packing, RegionBatch
from caption.models.caches import Remember, cached_decoder
from caption.models.inputs import ModelInputs
from caption.models.interface import Architecture, Captioner, Decoder, Maps, Scored
from caption.models.pointers import NameRegions, Pointers
from caption.models.words import LstmOrder, PositionalOrder, word_vectors
from caption.text.tokenizer import Tokenizer
from multiview_core.errors import InputError
from multiview_core.settings import checks


@dataclass(frozen=True)
class TransformerConfig(Architecture):
    """The defaults are the paper's, and saved models rely on them for any setting they lack."""

    presets: ClassVar = ("tiny", "small", "paper")
    adjustable: ClassVar = (
        *("dropout", "attention_dropout", "word_dropout", "view_dropout", "name_noise"),
    )
    points: ClassVar = True

    encoder: Literal["auto", "single", "amv", "umv", "added"] = "auto"
    """`auto` is `single` for one view, and otherwise the store's mode. `added` is `single` on the
    first view, with all the others as `added_views`."""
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
    added_views: int = 0
    """This many of the last views bypass `encoder`. Each has an encoder of its own, and reaches
    the decoder through attention whose output begins at zero."""
    view_dropout: float = 0.0
    """The share of training images that have one view hidden, if others or names remain."""
    name_noise: float = 1.5
    """The noise on a name's vector in training, relative to its length. It teaches the model to
    go by how well a name fits the photo, and not by which name it is."""
    normalize_features: bool = False
    """Give each region's features zero mean and unit variance, so that views weigh alike."""
    box_geometry: bool = False
    """Add a projection of each region's corners and area to its features."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "width", "heads", "feedforward_ratio", "word_width")
        checks.at_least(self, 1, "encoder_blocks", "decoder_blocks")
        checks.at_most(self, 256, "encoder_blocks", "decoder_blocks", "feedforward_ratio")
        checks.at_most(self, 65_536, "width", "word_width")
        checks.fraction(self, "dropout", "attention_dropout", "word_dropout", "view_dropout")
        checks.at_least(self, 0, "added_views", "name_noise")
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")

    def resolved(self, inputs: ModelInputs) -> "TransformerConfig":
        if self.encoder == "added":
            return replace(self, encoder="single", added_views=len(inputs.views) - 1)
        if (joined := len(inputs.views) - self.added_views) < 1:
            raise InputError(f"added_views={self.added_views} leaves the encoder no view.")
        views = ",".join(inputs.names[:joined])
        if joined == 1:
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

    def __init__(self, config: TransformerConfig, block: int, added: Sequence[str]) -> None:
        """It also attends to the `added` views, which change nothing until they are trained."""
        super().__init__()
        self.self_attention = config.attention("words", block)
        self.self_norm = AddNorm(config.width, config.dropout)
        self.guided_attention = config.attention("guided", block)
        self.guided_norm = AddNorm(config.width, config.dropout)
        self.feedforward = FeedForward(config.width, config.feedforward_ratio, config.dropout)
        self.feedforward_norm = AddNorm(config.width, config.dropout)
        self.added: Any = nn.ModuleDict({kind: config.attention(kind, block) for kind in added})
        for attention in self.added.values():
            for parameter in attention.get_submodule("output").parameters():
                nn.init.zeros_(parameter)

    @property
    def view_attentions(self) -> list[Attention]:
        return [self.guided_attention, *self.added.values()]

    def forward(
        self,
        y: Tensor,
        packing: Packing,
        words: KeyValues,
        encoded: Encoded,
        maps: Maps | None = None,
    ) -> Tensor:
        y = self.self_norm(y, self.self_attention(y, packing, words, maps))
        first, *rest = (
            attention(y, packing, encoded[attention.label], maps)
            for attention in self.view_attentions
        )
        y = self.guided_norm(y, sum(rest, first))
        return self.feedforward_norm(y, self.feedforward(y))


class AddedEncoder(nn.Module):
    """The single-view encoder, for a view that was added or for the names."""

    def __init__(self, config: TransformerConfig, projection: nn.Module) -> None:
        super().__init__()
        self.projection = projection
        self.blocks = nn.ModuleList(
            EncoderBlock(config, block, 1) for block in range(config.encoder_blocks)
        )

    def forward(self, features: Tensor, packing: Packing) -> Tensor:
        x = self.projection(features)
        for block in self.blocks:
            x = block(x, packing, [], None)
        return x


class MultimodalTransformer(Captioner):
    fp32_layers = "cues"

    def __init__(
        self, config: TransformerConfig, widths: Sequence[int], tokenizer: Tokenizer
    ) -> None:
        super().__init__()
        self.config = config
        self.joined = joined = len(widths) - config.added_views
        streams = widths[:joined] if config.encoder == "umv" else [sum(widths[:joined])]
        extra = 5 if config.box_geometry else 0
        self.projections = nn.ModuleList(nn.Linear(w + extra, config.width) for w in streams)
        self.encoder = nn.ModuleList(
            EncoderBlock(config, block, len(streams)) for block in range(config.encoder_blocks)
        )
        self.added = nn.ModuleDict()
        for view, width in enumerate(widths[joined:], joined):
            projection = nn.Linear(width + extra, config.width)
            self.added[f"added:{view}"] = AddedEncoder(config, projection)
        word_width = config.word_width or config.width
        self.pointers = None
        if tokenizer.pointers:
            regions = NameRegions(widths[0], config.width, config.name_noise)
            self.added["names"] = AddedEncoder(config, regions)
            self.pointers = Pointers(config.width, word_width, len(tokenizer))
        self.embedding = nn.Embedding(len(tokenizer), word_width, padding_idx=tokenizer.unknown)
        order = LstmOrder if config.word_order == "lstm" else PositionalOrder
        self.word_order: LstmOrder | PositionalOrder = order(word_width, config.width)
        self.decoder: Any = nn.ModuleList(
            DecoderBlock(config, block, list(self.added)) for block in range(config.decoder_blocks)
        )
        self.output = nn.Linear(config.width, len(tokenizer))
        if config.word_width is None:
            self.embedding.weight = self.output.weight

    def encode(self, views: Sequence[RegionBatch], maps: Maps | None = None) -> Encoded:
        """Return the attended regions (eq. 5), as the keys and values of each attention to them."""
        joined, added = views[: self.joined], views[self.joined :]
        streams = [[view] for view in joined] if self.config.encoder == "umv" else [joined]
        (x, packing), *others = (
            (projection(self._features(stream)), stream[0].packing)
            for projection, stream in zip(self.projections, streams, strict=True)
        )
        for block in self.encoder:
            x = block(x, packing, others, maps)
        attended = [(x, packing)]
        for (kind, encoder), view in zip(self.added.items(), added, strict=True):
            features = view.features.float() if kind == "names" else self._features([view])
            attended.append((encoder(features, view.packing), view.packing))
        if self.training and self.config.view_dropout and self.added:
            attended = self._hide_a_view(attended)
        encoded = {
            attention.label: attention.project(*view)
            for block in self.decoder
            for attention, view in zip(block.view_attentions, attended, strict=True)
        }
        if self.pointers:
            encoded[Pointers.label] = self.pointers.project(*attended[-1])
        return encoded

    def score(self, encoded: Encoded, captions: CaptionBatch, maps: Maps | None = None) -> Scored:
        packing = captions.packing
        y = self.word_order(self.word_vectors(captions.inputs, encoded, captions.image_of))
        y = y.flatten(0, 1).index_select(0, captions.steps)
        # An image's captions share a row, so a word sees those from its own caption's start to
        # itself. An empty slot has position 0, and so sees itself alone.
        slots = torch.arange(packing.slots, device=y.device)
        behind = slots[:, None] - slots
        mask = ((behind >= 0) & (behind <= packing.pad(captions.position)[..., None]))[:, None]
        for block in self.decoder:
            words = replace(block.self_attention.project(y, packing), mask=mask)
            y = block(y, packing, words, encoded, maps)
        return Scored(self._logits(y, packing, encoded))

    def start(self, encoded: Encoded, hypotheses: int, steps: int) -> Decoder:
        keys = encoded["guided", 0].keys
        blank = self.word_order.blank(len(keys) * hypotheses, keys.device)
        state = blank.unflatten(0, (len(keys), hypotheses))
        return cached_decoder(self._step, encoded, state, len(self.decoder), steps)

    def word_vectors(self, words: Tensor, encoded: Encoded, images: Tensor | slice) -> Tensor:
        """Look up rows of tokens, which belong to these `images`."""
        share = self.config.word_dropout if self.training else 0.0
        tied = self.config.word_width is None
        if not self.pointers:
            return word_vectors(self.embedding, words, share, tied)
        plain = words.masked_fill(words >= self.pointers.first, self.embedding.padding_idx or 0)
        names = self.pointers.vectors(words, encoded, images)
        return word_vectors(self.embedding, plain, share, tied) + names

    def _step(
        self, words: Tensor, position: Tensor, state: Tensor, encoded: Encoded, remember: Remember
    ) -> tuple[Tensor, Tensor]:
        """Do for one new word of each hypothesis what `score` does for whole captions."""
        packing = Packing(len(words), words.shape[1], None, None)
        vectors = packing.pack(self.word_vectors(words, encoded, slice(None)))
        y, state = self.word_order.step(vectors, position, packing.pack(state))
        for number, block in enumerate(self.decoder):
            seen = remember(number, block.self_attention.project(y, packing))
            y = block(y, packing, seen, encoded)
        scores = self._logits(y, packing, encoded).log_softmax(-1, dtype=torch.float32)
        return packing.pad(scores), packing.pad(state)

    def _logits(self, y: Tensor, packing: Packing, encoded: Encoded) -> Tensor:
        logits = self.output(y)
        if not self.pointers:
            return logits
        return torch.cat([logits, self.pointers(y, packing, encoded).to(logits.dtype)], dim=1)

    def _hide_a_view(self, attended: list[tuple[Tensor, Packing]]) -> list[tuple[Tensor, Packing]]:
        """Zero one view of a `view_dropout` share of the images. The names always stay."""
        x, packing = attended[0]
        draws = torch.rand(packing.images, 1, device=x.device) / self.config.view_dropout
        hidden = (draws * (1 + self.config.added_views)).floor()  # for most, past the last view
        for view, (x, packing) in enumerate(attended[: 1 + self.config.added_views]):
            shown = packing.pack((hidden != view).expand(-1, packing.slots))
            attended[view] = x * shown[:, None], packing
        return attended

    def _features(self, views: Sequence[RegionBatch]) -> Tensor:
        """Concatenate each region's features from aligned views."""
        parts = [view.features.float() for view in views]
        if self.config.normalize_features:
            parts = [F.layer_norm(part, part.shape[1:]) for part in parts]
        if self.config.box_geometry:
            boxes = views[0].boxes
            area = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1, keepdim=True)
            parts.append(torch.cat([boxes, area], dim=1) * 8 - 4)  # wide, to count among many
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
