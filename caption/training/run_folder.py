"""A run's folder: its config, environment, metrics and resumable state, beside its best model."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from caption.saving.saved_model import (
    PATHS_NAME,
    SPEC_NAME,
    WEIGHTS_NAME,
    ModelSpec,
    read_tensors,
    write_tensors,
)
from caption.training.settings import Settings
from extract.store.manifest import ViewInfo
from multiview_core.errors import InputError
from multiview_core.files.atomic import write_json
from multiview_core.files.text import parse_json, read_json, read_text
from multiview_core.jobs.run_folder import FORMAT_VERSION, METRICS_NAME, BaseRunFolder

CONFIG_NAME, STATE_NAME, CURVES_NAME = "config.json", "state.safetensors", "tensorboard"
GAIN_NAME, PHASES_NAME = "gain.json", "phases"
CROSS_ENTROPY, SELF_CRITICAL = PHASES = "cross_entropy", "self_critical"
EPOCH_SETTINGS = {CROSS_ENTROPY: "epochs", SELF_CRITICAL: "self_critical_epochs"}
FEWEST_TO_CHOOSE_BY = 10
"""With fewer validation images, CIDEr cannot tell epochs apart, and the last one is kept."""
_FREE_TO_CHANGE = ("preset", "checkpoint_seconds", "accumulation")


@dataclass
class Progress:
    """Where a run stands. Shuffling and dropout are seeded by `step`, so it needs no more."""

    step: int = 0
    """Optimizer steps taken, in both phases."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """A line of metrics for each validated epoch."""
    sums: dict[str, float] = field(default_factory=dict)
    """The sum of each training measure, and of `seconds`, over the epoch so far."""
    scaler: dict[str, Any] = field(default_factory=dict)
    """The state of fp16's loss scaler."""

    @property
    def best(self) -> dict[str, Any] | None:
        return best_epoch(self.history) if self.history else None


def can_choose_by(line: Mapping[str, Any]) -> bool:
    """Tell whether a line of the metrics comes from enough images for its CIDEr to mean much."""
    return line.get("val_images", FEWEST_TO_CHOOSE_BY) >= FEWEST_TO_CHOOSE_BY


def best_epoch(history: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the latest line with the highest CIDEr, or with too few images, the last line."""
    if not can_choose_by(history[-1]):
        return history[-1]
    return max(reversed(history), key=lambda line: line["CIDEr"])


class RunFolder(BaseRunFolder):
    """The folder that `caption-train` writes."""

    command = "caption-train"
    record_name = "run.json"
    version_key = "format_version"
    output_names = (
        *(GAIN_NAME, STATE_NAME, WEIGHTS_NAME, METRICS_NAME),
        *(PHASES_NAME, CURVES_NAME, SPEC_NAME, PATHS_NAME, CONFIG_NAME),
    )
    work_names = (STATE_NAME, WEIGHTS_NAME)

    def stored_config(self) -> dict[str, Any] | None:
        """Return the settings that the run here was started with, if there is a run."""
        stored = self._read_config()
        return stored and stored | self.implied_settings()

    def implied_settings(self) -> dict[str, Any]:
        """Migrate `config.json`: return what the run must be told, to go on as it began.

        A setting that is newer than the run has its class's default, whatever the presets say.
        """
        if not (stored := self._read_config()):
            return {}
        defaults = Settings.of({key: stored[key] for key in stored.keys() & {"architecture"}})
        implied = {name: value for name, value in defaults.flat().items() if name not in stored}
        return json.loads(json.dumps(implied))

    def _read_config(self) -> dict[str, Any] | None:
        started = self.record.exists() and (self.path / CONFIG_NAME).exists()
        return read_json(self.path / CONFIG_NAME) if started else None

    def begin(
        self,
        config: Mapping[str, Any],
        data: Mapping[str, Any],
        spec: ModelSpec,
        environment: Mapping[str, Any],
        *,
        overwrite: bool,
    ) -> None:
        """Start a run, or check that the one here had the same `config` and `data`."""
        record = None if overwrite else self.read_record()
        if record and self.has_work:
            self._refuse_changes(config, data, record.get("data", {}))
        else:
            self.start({"data": data, "environment": environment})
            write_json(self.path / CONFIG_NAME, config)
        if not (self.path / SPEC_NAME).exists():
            _without_paths(spec).write(self.path)

    def resumes(self, config: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
        """Tell whether there is a sound state to go on from. Raise if the run differs."""
        self._refuse_changes(config, data, (self.read_record() or {}).get("data", {}))
        return bool((saved := self.load_state()) and saved[1])

    def _refuse_changes(
        self, config: Mapping[str, Any], data: Mapping[str, Any], stored_data: Mapping[str, Any]
    ) -> None:
        if (stored := self.stored_config()) is None:
            raise self.refusal("holds a model without the record of its training")
        config, data = json.loads(json.dumps([config, data]))
        if changed := [
            f"{name} is {json.dumps(config[name])}, not {json.dumps(value)}"
            for name, value in stored.items()
            if name not in _FREE_TO_CHANGE and config.get(name, value) != value
        ]:
            raise self.refusal(
                f"was trained with other settings: now {'; '.join(changed)}. To resume it as "
                f"it was, pass just --config {self.path / CONFIG_NAME}"
            )
        if changed := [name for name, value in stored_data.items() if data.get(name) != value]:
            raise self.refusal(f"was trained on other data: the {changed[0]} differ")

    def save_phase(self, phase: str, weights: Mapping[str, Tensor]) -> None:
        """Keep the best model of one of the run's two phases, as a model folder of its own."""
        folder = self.path / PHASES_NAME / phase
        ModelSpec.read(self.path).write(folder)
        write_tensors(folder / WEIGHTS_NAME, weights)

    def best_of_phase(self, phase: str) -> Path | None:
        """Return the folder of the finished run's best model of `phase`, if it had that phase."""
        if not read_json(self.path / CONFIG_NAME)[EPOCH_SETTINGS[phase]]:
            return None
        return self.path / PHASES_NAME / phase if (self.path / PHASES_NAME).exists() else self.path

    def read_metrics(self) -> list[dict[str, Any]]:
        path = self.path / METRICS_NAME
        return [parse_json(line, str(path)) for line in read_text(path).splitlines()]

    def save_state(self, progress: Progress, tensors: Mapping[str, Tensor]) -> None:
        notes = {"format_version": str(FORMAT_VERSION), "progress": json.dumps(asdict(progress))}
        write_tensors(self.path / STATE_NAME, tensors, notes)

    def load_state(self) -> tuple[Progress, dict[str, Tensor]] | None:
        """Return the saved progress and tensors, or None if the run has saved nothing yet.

        If the state file was deleted, the progress comes from the metrics, with no tensors.
        """
        if not (path := self.path / STATE_NAME).exists():
            has_metrics = (self.path / METRICS_NAME).exists()
            return (Progress(history=self.read_metrics()), {}) if has_metrics else None
        try:
            tensors, notes = read_tensors(path)
            return Progress(**json.loads(notes["progress"])), tensors
        except (InputError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot resume from {path}: {error} Keep its best model by training with --init "
                f"{self.path} and another --out, or start again with --overwrite."
            ) from error

    def save_metrics(self, progress: Progress) -> None:
        self.write_metrics(progress.history)


def _without_paths(spec: ModelSpec) -> ModelSpec:
    """Cut the paths of each view's weights or imported file to a name, since models are shared."""

    def cut(view: ViewInfo) -> ViewInfo:
        paths = view.provenance.keys() & {"weights_path", "source"}
        names = {key: Path(view.provenance[key]).name for key in paths}
        return replace(view, provenance=view.provenance | names)

    views, source = spec.inputs.views, spec.inputs.box_source
    inputs = replace(spec.inputs, views=tuple(map(cut, views)), box_source=source and cut(source))
    return replace(spec, inputs=inputs)


def describe_environment(
    device: torch.device, dtype: torch.dtype, processes: int
) -> dict[str, Any]:
    """Describe the machine and the packages, for the run's record."""
    packages = ("multiview-caption", "torch", "numpy", "lmdb")
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "versions": {
            name: found.version for name in packages for found in metadata.distributions(name=name)
        },
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processes": processes,
        "threads": torch.get_num_threads(),
        "precision": str(dtype).removeprefix("torch."),
    }
