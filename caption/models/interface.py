"""The three operations of every captioner. Decoding and training are written against these alone.

Shapes: B images, K hypotheses per image, P steps of all captions, V tokens in the vocabulary.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from caption.models.batches import CaptionBatch, RegionBatch
from caption.models.inputs import ModelInputs
from caption.text.tokenizer import Tokenizer

Maps = dict[tuple[str, int], Tensor]
"""Attention weights [B, heads, queries, keys], by kind and block. The kinds are `regions` (among
the primary's regions), `view:I` (from those to view I's), `words` (among words), `guided`
(from words to regions), `added:I` (from words to the regions of view I, which was added) and
`names` (from words to the photo's names)."""

WINDOW = "window"
"""The one kind of `Maps` that is no attention: [B, 1, steps, 8], x and y of the four corners of
what was in view at each step, as fractions of the image."""


@dataclass(frozen=True, eq=False)
class Scored:
    logits: Tensor
    """[P, V], for the batch's `targets`."""
    losses: dict[str, Tensor] = field(default_factory=dict)
    """Auxiliary losses, already weighted, to add to the mean loss per word."""


class Decoder(ABC):
    """The state of K partial captions for each of B images."""

    fixed = False
    """True if steps replay as a CUDA graph, so that dropping an image or waiting costs time."""

    @abstractmethod
    def advance(self, words: Tensor) -> Tensor:
        """Read one token [B, K] each, and give float32 log-probabilities [B, K, V] of the next,
        which the caller may overwrite."""

    @abstractmethod
    def reorder(self, parents: Tensor) -> None:
        """Let hypothesis k of image b continue hypothesis `parents[b, k]`. K may change."""

    @abstractmethod
    def keep(self, images: Tensor) -> None:
        """Drop all but these images, in this order. One that keeps its place costs nothing."""


class Captioner(nn.Module, ABC):
    embedding: nn.Embedding
    """The input's word vectors, which the trainer may fill from GloVe and freeze."""
    fp32_layers = ""
    """A pattern for the names of any layers that must not run in a lower precision."""

    @abstractmethod
    def encode(self, views: Sequence[RegionBatch], maps: Maps | None = None) -> Any:
        """Do all the work that depends on the images alone, and fill `maps` if it is given."""

    @abstractmethod
    def score(self, encoded: Any, captions: CaptionBatch, maps: Maps | None = None) -> Scored:
        """Predict each token of whole captions from those before it."""

    @abstractmethod
    def start(self, encoded: Any, hypotheses: int, steps: int) -> Decoder:
        """Begin up to `hypotheses` empty captions for each image, to advance `steps` times."""


class Architecture(ABC):
    """A frozen dataclass of settings that builds one kind of captioner."""

    presets: ClassVar[tuple[str, str, str]]
    """Its default presets: for a few images, for more, and for very many on a GPU."""
    adjustable: ClassVar[tuple[str, ...]]
    """The settings that may change when a saved model is trained further."""
    needs_grid: ClassVar[bool] = False
    """Whether it reads only whole grids, and so cannot learn from a sentence's one vector."""
    points: ClassVar[bool] = False
    """Whether it can read names as a last view, and score the tokenizer's pointers."""

    word_width: int | None
    """The trainer sets this to the width of GloVe's vectors, if it uses them."""

    @abstractmethod
    def resolved(self, inputs: ModelInputs) -> "Architecture":
        """Return these settings with their defaults fixed. Unfit views raise `InputError`."""

    @abstractmethod
    def build(self, widths: Sequence[int], tokenizer: Tokenizer) -> Captioner:
        """Build a captioner with fresh weights, for views of these widths."""
