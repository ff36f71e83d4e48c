"""The model that a command uses when it is given none."""

from pathlib import Path

from pipelines.models import locating


def default_model(*_: object, **__: object) -> Path:
    return locating.default_model()


def bundled_model() -> Path:
    return locating.GENERAL
