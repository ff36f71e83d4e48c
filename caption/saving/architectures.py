"""Every architecture, by the name that settings and saved models use."""

from dataclasses import is_dataclass
from importlib.metadata import entry_points

from caption.models.interface import Architecture
from caption.models.recurrent.variants import DafConfig, StlConfig, VaeConfig
from caption.models.transformer import TransformerConfig
from multiview_core.errors import InputError

PLUGIN_GROUP = "multiview_caption.architectures"

ARCHITECTURES: dict[str, type[Architecture]] = {
    "transformer": TransformerConfig,
    "ric-stl": StlConfig,
    "ric-daf": DafConfig,
    "ric-vae": VaeConfig,
}
"""The built-in architectures, and the plug-ins that `find_architecture` has loaded."""


def find_architecture(name: str) -> type[Architecture]:
    """Return a built-in architecture, or else an installed plug-in.

    The name is only looked up, never imported, so a shared model cannot choose code to run.
    """
    if name not in ARCHITECTURES:
        ARCHITECTURES[name] = _load_plugin(name)
    return ARCHITECTURES[name]


def _load_plugin(name: str) -> type[Architecture]:
    installed = entry_points(group=PLUGIN_GROUP)
    if name not in installed.names:
        choices = ", ".join(dict.fromkeys([*ARCHITECTURES, *sorted(installed.names)]))
        raise InputError(
            f"There is no architecture {name!r}. Choose {choices}, or install the plug-in that "
            f"has the entry point {name!r} in {PLUGIN_GROUP}."
        )
    entry = installed[name]
    plugin = f"The architecture plug-in {name!r} ({entry.value})"
    try:
        kind = entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"{plugin} cannot be imported: {error}.") from error
    if not (isinstance(kind, type) and issubclass(kind, Architecture) and is_dataclass(kind)):
        raise InputError(f"{plugin} must be a dataclass that is a subclass of Architecture.")
    return kind
