"""Captioning architectures. Everything outside this package knows only `interface`."""

from caption.models.interface import Architecture
from caption.models.recurrent.config import DafConfig, StlConfig, VaeConfig
from caption.models.transformer import TransformerConfig

ARCHITECTURES: dict[str, type[Architecture]] = {
    "transformer": TransformerConfig,
    "ric-stl": StlConfig,
    "ric-daf": DafConfig,
    "ric-vae": VaeConfig,
}
