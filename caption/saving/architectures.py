"""Every architecture, by the name that settings and saved models use."""

from caption.models.interface import Architecture
from caption.models.recurrent.variants import DafConfig, StlConfig, VaeConfig
from caption.models.transformer import TransformerConfig

ARCHITECTURES: dict[str, type[Architecture]] = {
    "transformer": TransformerConfig,
    "ric-stl": StlConfig,
    "ric-daf": DafConfig,
    "ric-vae": VaeConfig,
}
