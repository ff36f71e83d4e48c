"""Giving a loaded model more names to point at."""

from collections.abc import Sequence
from dataclasses import replace

from caption.models.names import prompt
from caption.saving.saved_model import SavedModel
from extract.views.text_vectors import text_vectors
from multiview_core.errors import InputError
from multiview_core.speed.hardware import Hardware


def with_names(model: SavedModel, names: Sequence[str], hardware: Hardware) -> SavedModel:
    """Return the model with these names, which it favours over its own."""
    spec = model.spec
    if not spec.names.texts:
        raise InputError(
            f"{model.path} was trained without names, so it cannot take --names. Use general, or "
            "train a model with caption-train --names."
        )
    vectors = text_vectors(spec.inputs.views[0], [prompt(name) for name in names], hardware)
    extended = replace(spec.names.extended(names, vectors), favoured=frozenset(names))
    return replace(model, spec=replace(spec, names=extended))
