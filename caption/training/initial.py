"""What a run starts from: fresh weights, or the settings and weights of a saved model."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from caption.models.interface import Captioner
from caption.saving.saved_model import NAME_VECTORS, ModelSpec, SavedModel, architecture_name
from caption.training.settings import Settings
from caption.training.text import Vectors
from extract.store.store import FeatureStore
from multiview_core.errors import InputError

MOST_PARAMETERS = 4_000_000_000


def inherit_settings(initial: SavedModel, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's settings with the chosen ones, and refuse those that cannot change.

    Views that are chosen beside the model's own become added views.
    """
    spec = initial.spec
    architecture = {"architecture": architecture_name(spec.architecture)}
    inherited = architecture | asdict(spec.architecture) | asdict(spec.inputs.config)  # type: ignore[call-overload]
    inherited["tokenizer"] = spec.tokenizer.kind
    same = chosen.items() >= architecture.items() or "architecture" not in chosen
    asked = Settings.of({**inherited, **chosen}).flat() if same else chosen
    adjustable = *spec.architecture.adjustable, "max_regions", "summary_only"
    old, views = spec.inputs.config.views, asked.get("views", ())
    if "added_views" in inherited and set(views) > set(old):
        added = tuple(view for view in views if view not in old)
        grown = {"views": old + added, "added_views": inherited["added_views"] + len(added)}
        inherited, asked, chosen = inherited | grown, {**asked, **grown}, {**chosen, **grown}
    for name, value in inherited.items():  # the architecture is the first
        if asked[name] != value and name not in adjustable:
            raise InputError(f"{initial.path} has {name}={value}, which --init cannot change.")
    return {**inherited, **asdict(spec.decoding), **chosen}


def check_store(initial: SavedModel, store: FeatureStore) -> None:
    """Refuse a store whose features are not those that the model was trained on."""
    inputs = initial.spec.inputs
    for view in inputs.views:
        if reason := inputs.mismatch(store, view):
            raise InputError(
                f"{initial.path} cannot read the store {store.path}: {reason}. Make a store as the "
                f"model's was made: extract-features --model {initial.path} --out NEW"
            )


@torch.no_grad()
def initial_network(spec: ModelSpec, vectors: Vectors, initial: SavedModel | None) -> Captioner:
    with torch.random.fork_rng([]), torch.device("meta"):
        size = sum(parameter.numel() for parameter in spec.build().parameters())
    if size > MOST_PARAMETERS:
        raise InputError(
            f"These settings give {size:,} parameters, above the limit of {MOST_PARAMETERS:,}."
        )
    network = spec.build()
    table = network.embedding.weight
    if initial:
        table.mul_(initial.network.embedding.weight.std() / table.std())
        weights = network.state_dict()
        for name, old in initial.network.state_dict().items():
            if name == NAME_VECTORS:
                continue
            # Only tensors with a row for each token have grown, and old tokens keep their rows.
            new = weights[name]
            if new.data_ptr() != table.data_ptr() and len(new) > len(old):
                new[len(old) :] = old.mean(dim=0)
            new[: len(old)] = old
    elif vectors:
        table.mul_(float(np.stack(list(vectors.values())).std()))
    for word, vector in vectors.items():
        table[spec.tokenizer.numbers[word]] = torch.from_numpy(vector)
    return network
