"""The settings that the three variants share."""

from dataclasses import dataclass, fields
from typing import Literal

from caption.models.recurrent.gaussian_filter import GaussianFilter
from caption.models.recurrent.variational import Variational
from multiview_core.settings import checks


@dataclass(frozen=True)
class RecurrentConfig:
    """The paper gives no sizes. Saved models rely on these defaults for any setting they lack."""

    width: int = 256
    """The width of the decoder's LSTM."""
    feature_width: int = 256
    """The width of the feature map, and of the sum that the output layer reads."""
    reader_width: int = 64
    """The width of each direction of the LSTM over the caption."""
    attention_width: int = 64
    steering_width: int = 64
    """The width of the GRU that moves the transformation."""
    word_width: int | None = None
    """With None, a word's vector is its row of the output layer."""
    spatial_transform: bool = True
    attention: Literal["soft", "sampled"] = "soft"
    """The kind of attention in training. Decoding always uses soft attention."""
    discriminative_weight: float = 1.0
    """λ, the weight of eq. 11."""
    dropout: float = 0.2
    word_dropout: float = 0.0
    grid_rows: int = 8
    """The grid's size and `patch` are taken from the view."""
    grid_columns: int = 8
    patch: int | None = None
    """The side of a cell, if the view holds pixels."""

    def __post_init__(self) -> None:
        widths = (field.name for field in fields(self) if field.name.endswith("width"))
        sizes = *widths, "patch", "grid_rows", "grid_columns"
        checks.at_least(self, 1, *sizes)
        checks.at_most(self, 65_536, *sizes)
        checks.at_least(self, 0, "discriminative_weight")
        checks.fraction(self, "dropout", "word_dropout")

    @property
    def grid(self) -> tuple[int, int]:
        return self.grid_rows, self.grid_columns

    def make_filter(self) -> GaussianFilter | None:
        return None

    def make_variational(self, cell_width: int) -> Variational | None:
        return None
