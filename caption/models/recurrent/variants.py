"""The three variants, each of which adds to the one before."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from caption.models.inputs import ModelInputs
from caption.models.interface import Architecture
from caption.models.recurrent.config import RecurrentConfig
from caption.models.recurrent.gaussian_filter import Form, GaussianFilter
from caption.models.recurrent.network import RecurrentCaptioner
from caption.models.recurrent.variational import Variational
from caption.text.tokenizer import Tokenizer
from multiview_core.errors import InputError
from multiview_core.settings import checks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StlConfig(RecurrentConfig, Architecture):
    presets: ClassVar = ("ric-tiny", "ric-stl", "ric-stl")
    adjustable: ClassVar = ("dropout", "word_dropout", "attention", "discriminative_weight", "beta")
    needs_grid: ClassVar = True

    def resolved(self, inputs: ModelInputs) -> "StlConfig":
        grids = {view.name: inputs.grid(view) for view in inputs.views}
        usable = [name for name, grid in grids.items() if grid and min(grid) > 1]
        if not usable:
            source = inputs.box_source
            pooled = source and inputs.names != [source.name]
            why = f", on the regions of {source.name}" if source and pooled else ""
            raise InputError(
                f"The Recurrent Image Captioner needs a grid view of at least 2×2 cells, and has "
                f"only {', '.join(grids)}{why}. Make a store with one: extract-features "
                "--backbones dinov2-s (or r50, vgg16 or pixels) --out NEW"
            )
        patches = [view.recipe.architecture.get("patch") for view in inputs.views]
        if len(grids) > 1 and (len(set(grids.values())) > 1 or any(patches)):
            raise InputError(
                "The Recurrent Image Captioner reads one grid view, or several backbones with "
                f"equal grids, not {','.join(grids)}. Choose with --set views=NAME: "
                f"{' or '.join(usable)}."
            )
        rows, columns = grids[usable[0]] or self.grid
        found: dict[str, Any] = {"grid_rows": rows, "grid_columns": columns, "patch": patches[0]}
        for name, value in found.items():
            if (chosen := getattr(self, name)) not in (value, getattr(StlConfig, name)):
                log.warning("%s follows the view, so it is %s and not %s.", name, value, chosen)
        return replace(self, **found)

    def build(self, widths: Sequence[int], tokenizer: Tokenizer) -> RecurrentCaptioner:
        return RecurrentCaptioner(self, widths, tokenizer)


@dataclass(frozen=True)
class DafConfig(StlConfig):
    presets: ClassVar = ("ric-tiny", "ric-daf", "ric-daf")

    filter_form: Form = "product"

    def make_filter(self) -> GaussianFilter:
        return GaussianFilter(self.width, self.grid, self.filter_form)


@dataclass(frozen=True)
class VaeConfig(DafConfig):
    presets: ClassVar = ("ric-tiny", "ric-vae", "ric-vae")

    discriminative_weight: float = 0.0
    beta: float = 0.001
    """The weight of the reconstruction and the KL term in eq. 14."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.at_least(self, 0, "beta")

    def make_variational(self, cell_width: int) -> Variational:
        cells, bernoulli = self.grid_rows * self.grid_columns, self.patch is not None
        return Variational(self.feature_width, self.width, cells, cell_width, bernoulli, self.beta)
