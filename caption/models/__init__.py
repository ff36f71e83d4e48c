"""Captioning architectures. To add one, implement `interface` and list its settings here."""

from caption.models.interface import Architecture
from caption.models.recurrent.variants import DafConfig, StlConfig, VaeConfig
from caption.models.transformer import TransformerConfig

ARCHITECTURES: dict[str, type[Architecture]] = {
    "transformer": TransformerConfig,
    "ric-stl": StlConfig,
    "ric-daf": DafConfig,
    "ric-vae": VaeConfig,
}
