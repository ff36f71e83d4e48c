"""A run's settings: a preset, then a config file, then `--set`. All share one flat set of names."""

import difflib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from dataclasses import fields as fields_of
from pathlib import Path
from typing import Any

from caption.decoding.rules import DecodingConfig
from caption.models.inputs import InputConfig
from caption.models.interface import Architecture
from caption.saving.architectures import ARCHITECTURES, find_architecture
from caption.saving.saved_model import architecture_name
from caption.training.corpus import WordConfig
from caption.training.objectives import SelfCriticalConfig
from caption.training.presets import PRESETS
from caption.training.schedule import TrainingConfig
from caption.training.sentences import SentenceConfig
from multiview_core.errors import InputError
from multiview_core.files.configs import read_config_file
from multiview_core.settings import fields

DEFAULT_ARCHITECTURE = "transformer"


@dataclass(frozen=True)
class Settings:
    inputs: InputConfig
    model: Architecture
    words: WordConfig
    sentences: SentenceConfig
    training: TrainingConfig
    self_critical: SelfCriticalConfig
    decoding: DecodingConfig

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Settings":
        values = dict(values)
        kinds: dict[str, Any] = {part.name: part.type for part in fields_of(cls)}
        architecture = values.pop("architecture", DEFAULT_ARCHITECTURE)
        kinds["model"] = find_architecture(str(architecture))
        owners = {field.name: part for part, kind in kinds.items() for field in fields_of(kind)}
        for name in values.keys() - owners.keys():
            if others := [other for other in ARCHITECTURES if name in _names(other)]:
                raise InputError(
                    f"{architecture} has no setting {name!r}, which is for "
                    f"architecture={' or '.join(others)}."
                )
            close = difflib.get_close_matches(name.rpartition(".")[2], owners, 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(
                f"There is no setting {name!r}.{hint} The settings are {', '.join(sorted(owners))}."
            )
        return cls(
            **{
                part: fields.build(kind, {k: v for k, v in values.items() if owners[k] == part})
                for part, kind in kinds.items()
            }
        )

    @classmethod
    def over(cls, preset: str, chosen: Mapping[str, Any]) -> "Settings":
        """Apply `chosen` to a preset, less any of its settings that the architecture lacks."""
        base = PRESETS[preset]
        own = base.get("architecture", DEFAULT_ARCHITECTURE)
        foreign = _names(own) - _names(chosen.get("architecture", own))
        return cls.of({name: base[name] for name in base.keys() - foreign} | dict(chosen))

    def flat(self) -> dict[str, Any]:
        """Return every setting, in the form that a config file takes."""
        values = {"architecture": architecture_name(self.model)}
        for part in asdict(self).values():
            values |= part
        return values


def _names(architecture: object) -> set[str]:
    return {field.name for field in fields_of(find_architecture(str(architecture)))}  # type: ignore[arg-type]


def read_config(config: str | Path | None) -> tuple[str | None, dict[str, Any]]:
    """Return the preset that `--config` names or builds on, and the settings of its file."""
    if config is None or str(config) in PRESETS:
        return None if config is None else str(config), {}
    path = Path(config)
    if not path.is_file():
        raise InputError(
            f"--config {config} is neither a file nor a preset ({', '.join(PRESETS)})."
        )
    values = read_config_file(path)
    if not isinstance(values, dict):
        raise InputError(f"{path} must give settings by name, such as `epochs: 5`.")
    preset = values.pop("preset", None)
    if preset is not None and str(preset) not in PRESETS:
        raise InputError(f"{path} names the preset {preset!r}. Choose {', '.join(PRESETS)}.")
    return preset, {str(name): value for name, value in values.items()}
