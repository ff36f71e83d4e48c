"""A run's folder: its config, environment, metrics and resumable state, beside its best model."""

import json
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from caption.saved_model import SPEC_NAME, WEIGHTS_NAME, ModelSpec, read_tensors, write_tensors
from multiview_core.errors import InputError
from multiview_core.files.atomic import (
    exclusive,
    json_bytes,
    remove_abandoned,
    write_bytes,
    write_json,
)
from multiview_core.files.text import parse_json, read_json, read_text, read_versioned

FORMAT_VERSION = 1
CONFIG_NAME, RUN_NAME, STATE_NAME = "config.json", "run.json", "state.safetensors"
METRICS_NAME, CURVES_NAME = "metrics.jsonl", "tensorboard"
_FREE_TO_CHANGE = ("preset", "checkpoint_seconds", "accumulation")


@dataclass
class Progress:
    """Where a run stands. Shuffling and dropout are seeded by `step`, so it needs no more."""

    step: int = 0
    """Optimizer steps taken, in both phases."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """A line of metrics for each validated epoch."""
    sums: dict[str, float] = field(default_factory=dict)
    """Of each training measure, and of `seconds`, over the epoch so far."""
    scaler: dict[str, Any] = field(default_factory=dict)
    """fp16's loss scaler."""

    @property
    def best(self) -> dict[str, Any] | None:
        """The latest of the epochs with the highest CIDEr."""
        return max(reversed(self.history), key=lambda line: line["CIDEr"], default=None)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def held(self) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another caption-train is using {self.path}. Wait for it, or choose another --out."
        with exclusive(self.path / ".lock", busy):
            remove_abandoned(self.path)
            yield

    def stored_config(self) -> dict[str, Any] | None:
        started = (self.path / RUN_NAME).exists() and (self.path / CONFIG_NAME).exists()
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
        stored = self.stored_config()
        has_work = any((self.path / name).exists() for name in (STATE_NAME, WEIGHTS_NAME))
        if has_work and not overwrite:
            if stored is None:
                raise self._refusal("holds a model without the record of its training")
            stored_data = read_versioned(self.path / RUN_NAME, FORMAT_VERSION).get("data", {})
            config, data = json.loads(json.dumps([config, data]))
            # A setting that a later release added is absent, and its default changes nothing.
            if changed := [
                f"{name} is {json.dumps(config[name])}, not {json.dumps(value)}"
                for name, value in stored.items()
                if name not in _FREE_TO_CHANGE and config.get(name, value) != value
            ]:
                raise self._refusal(
                    f"was trained with other settings: now {'; '.join(changed)}. To resume it as "
                    f"it was, pass just --config {self.path / CONFIG_NAME}"
                )
            if changed := [name for name, value in stored_data.items() if data.get(name) != value]:
                raise self._refusal(f"was trained on other data: the {changed[0]} differ")
            if not (self.path / SPEC_NAME).exists():
                spec.write(self.path)
            return
        if not overwrite and not (self.path / RUN_NAME).exists():
            for name in (CONFIG_NAME, SPEC_NAME, METRICS_NAME, CURVES_NAME):
                if (self.path / name).exists():
                    raise self._refusal(f"is not a run, and holds a {name} of its own")
        for name in (STATE_NAME, WEIGHTS_NAME, METRICS_NAME):
            (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.path / CURVES_NAME, ignore_errors=True)
        run = {"format_version": FORMAT_VERSION, "data": data, "environment": environment}
        write_json(self.path / RUN_NAME, run)
        write_json(self.path / CONFIG_NAME, config)
        spec.write(self.path)

    def save_state(self, progress: Progress, tensors: Mapping[str, Tensor]) -> None:
        notes = {"format_version": str(FORMAT_VERSION), "progress": json.dumps(asdict(progress))}
        write_tensors(self.path / STATE_NAME, tensors, notes)

    def load_state(self) -> tuple[Progress, dict[str, Tensor]] | None:
        """Where the state was deleted, the progress comes from the metrics, with no tensors."""
        if not (path := self.path / STATE_NAME).exists():
            if not (metrics := self.path / METRICS_NAME).exists():
                return None
            lines = read_text(metrics).splitlines()
            return Progress(history=[parse_json(line, str(metrics)) for line in lines]), {}
        try:
            tensors, notes = read_tensors(path)
            return Progress(**json.loads(notes["progress"])), tensors
        except (InputError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot resume from {path}: {error} Keep its best model by training with --init "
                f"{self.path} and another --out, or start again with --overwrite."
            ) from error

    def save_metrics(self, progress: Progress) -> None:
        write_bytes(self.path / METRICS_NAME, b"".join(map(json_bytes, progress.history)))

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.path} {reason}. For a new run, choose another --out or add --overwrite."
        )


def describe_environment(
    device: torch.device, dtype: torch.dtype, processes: int
) -> dict[str, Any]:
    packages = ("multiview-caption", "torch", "numpy", "lmdb")
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "versions": {p: it.version for p in packages for it in metadata.distributions(name=p)},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processes": processes,
        "threads": torch.get_num_threads(),
        "precision": str(dtype).removeprefix("torch."),
    }
