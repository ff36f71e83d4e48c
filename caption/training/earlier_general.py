"""Resuming a run that fine-tunes the `general` of model format 2, which is not bundled.

Such a run's state holds all of its weights, and its `model.json` all of its settings and tokens. So
the run's own folder can stand for the model that it started from.
"""

from caption.saving.saved_model import ModelSpec, SavedModel
from caption.training.run_folder import STATE_NAME, RunFolder

FINGERPRINT = "b83da0cc66d0960200246f44d1cb476e"


class _Start(SavedModel):
    def fingerprint(self) -> str:
        return FINGERPRINT


def earlier_start(run: RunFolder) -> SavedModel | None:
    """Return a stand-in for the run's initial model, if that was the earlier `general`."""
    recorded = (run.read_record() or {}).get("data", {}).get("initial weights")
    if recorded != FINGERPRINT or not (run.path / STATE_NAME).exists():
        return None
    spec = ModelSpec.read(run.path)
    return _Start(run.path, spec, spec.build())
