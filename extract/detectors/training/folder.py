"""The folder that `detector-train` writes and the view `run:DIR` reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout

from extract.detectors.stock import Blueprint
from multiview_core.errors import InputError
from multiview_core.files.atomic import (
    PARTIAL_SUFFIX,
    atomic_path,
    json_bytes,
    write_bytes,
    write_json,
)
from multiview_core.files.text import read_json

FORMAT = 1


class DetectorFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "training.json"
        self.checkpoint = path / "checkpoint.pt"
        self.metrics = path / "metrics.jsonl"
        self.weights = path / "model.safetensors"
        self.description = path / "detector.json"
        """Written last, so it marks a finished run."""

    @property
    def files(self) -> list[Path]:
        """In an order in which they can be deleted: at no point does the rest look sound."""
        return [self.description, self.weights, self.checkpoint, self.metrics, self.settings]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other trainers out."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"Another job is training in {self.path}. Wait for it, or choose another --out."
            ) from error
        with lock:
            for partial in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                partial.unlink()
            yield

    def read_settings(self) -> dict[str, Any] | None:
        """What the run here was started with, or None if there is none."""
        if self.settings.exists():
            return _read_versioned(self.settings)
        if taken := [path.name for path in self.files if path.exists()]:
            raise InputError(
                f"{self.path} holds {taken[0]} but no {self.settings.name} to resume from. Choose "
                "another --out, or pass --overwrite to replace it."
            )
        return None

    def start(self, settings: dict[str, Any]) -> None:
        for path in self.files:
            path.unlink(missing_ok=True)
        write_json(self.settings, {"format": FORMAT, **settings})

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        with atomic_path(self.checkpoint) as partial, partial.open("wb") as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # how torch reports a full disk
                raise (error.__context__ or error) from None

    def read_checkpoint(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            return {key: state[key] for key in ("step", "model", "trainer", "metrics")}
        except Exception as error:  # torch raises nearly every type on damaged input
            raise InputError(
                f"{self.checkpoint} is damaged or not a checkpoint of detector-train. Restore "
                "it, or pass --overwrite to start again."
            ) from error

    def write_metrics(self, lines: list[dict[str, Any]]) -> None:
        write_bytes(self.metrics, b"".join(map(json_bytes, lines)), durable=False)

    def finish(self, model: torch.nn.Module, blueprint: Blueprint, scores: dict[str, Any]) -> None:
        tensors = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
        write_bytes(self.weights, safetensors.torch.save(tensors))
        write_json(self.description, {"format": FORMAT, "scores": scores, **blueprint.describe()})
        self.checkpoint.unlink(missing_ok=True)

    def read_description(self) -> dict[str, Any]:
        if self.description.exists():
            return _read_versioned(self.description)
        if self.settings.exists():
            raise InputError(
                f"The training in {self.path} has not finished. Run the same detector-train "
                "command again to resume it."
            )
        raise InputError(
            f"{self.path} has no {self.description.name}. run:DIR takes the --out folder of "
            "detector-train."
        )

    def read_blueprint(self) -> Blueprint:
        return Blueprint.from_description(self.read_description(), str(self.description))


def _read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by detector-train: it has no format version.")
    if version != FORMAT:
        raise InputError(
            f"{path} has format {version}, and this release reads format {FORMAT}. Upgrade "
            "multiview-caption."
        )
    return content
