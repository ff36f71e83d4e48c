"""The model that a command uses when it is given none."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from caption.saving.saved_model import ModelSpec, SavedModel
from extract.store.store import FeatureStore
from extract.views import siglip
from extract.views.recipes import recorded_weights
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName
from multiview_core.speed.hardware import CPU
from multiview_core.weights.hub import find_weights, local_file
from multiview_core.weights.search import WeightsSearch
from pipelines.models.locating import GENERAL, STARTER

log = logging.getLogger(__name__)

OWN_RUN = Path("run")


def default_model(
    stores: Sequence[PathName] = (),
    weights: Mapping[str, PathName] | None = None,
    earlier: Collection[str] = (),
) -> Path:
    """Return `./run` if it exists, else `general`, unless only `starter` fits the job.

    The job reads `stores`, or else photos with these `weights`. `earlier` has the fingerprints of
    the models that began its output.
    """
    if os.path.lexists(OWN_RUN):
        return OWN_RUN
    if earlier and SavedModel.load(STARTER, CPU).fingerprint() in earlier:
        return _starter("the output was begun with it")
    if stores:
        opened = list(map(FeatureStore, stores))
        only_starter = _reads(STARTER, opened) and not _reads(GENERAL, opened)
        return _starter("the store has only its view") if only_starter else GENERAL
    if weights:
        only_starter = list(weights) == ModelSpec.read(STARTER).inputs.names
        return _starter("--weights names its view") if only_starter else GENERAL
    return GENERAL if earlier else bundled_model()


def bundled_model() -> Path:
    """Return `general` if its view's weights are here or can be downloaded, and else `starter`."""
    if not local_file(siglip.REPOSITORY):  # looking there first saves hashing 1.5 GB twice
        (view,) = ModelSpec.read(GENERAL).inputs.views
        try:
            find_weights(WeightsSearch(view.name, None, recorded_weights(view)), siglip.REPOSITORY)
        except InputError as error:
            log.warning("%s", error)
            return _starter("general lacks those weights")
    return GENERAL


def _starter(reason: str) -> Path:
    log.warning("The default model is general, but starter is used, because %s.", reason)
    return STARTER


def _reads(model: Path, stores: Sequence[FeatureStore]) -> bool:
    inputs = ModelSpec.read(model).inputs
    return any(not inputs.mismatch(store, inputs.views[0]) for store in stores)
