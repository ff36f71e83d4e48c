"""The folder that `detector-train` writes and the view `run:DIR` reads."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from extract.detectors.blueprint import Blueprint
from multiview_core.errors import InputError
from multiview_core.files.atomic import atomic_path, json_bytes
from multiview_core.files.guard import Guard
from multiview_core.files.text import read_versioned
from multiview_core.jobs.run_folder import FORMAT_VERSION, METRICS_NAME, BaseRunFolder


class DetectorFolder(BaseRunFolder):
    """A detector's training run. Its `description` is written last, and so marks it finished."""

    command = "detector-train"
    record_name = "training.json"
    version_key = "format"
    output_names = ("detector.json", "model.safetensors", "checkpoint.pt", METRICS_NAME)
    work_names = output_names[:3]

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.description = path / "detector.json"
        self.weights = path / "model.safetensors"
        self.checkpoint = path / "checkpoint.pt"

    def can_resume(self, now: dict[str, Any]) -> bool:
        """Tell whether a run here has saved any work. Raise if its record differs from `now`."""
        if (earlier := self.read_record()) is None:
            return False
        before = {**earlier, **earlier.get("config", {})}
        after = {**now, **now["config"]}
        if changes := [
            f"{key} was {before.get(key)} and is now {value}"
            for key, value in after.items()
            if key != "config" and before.get(key) != value
        ]:
            raise self.refusal(
                f"holds a run with other settings: {'; '.join(changes[:3])}. Use the same ones "
                "to resume it"
            )
        return self.description.exists() or self.checkpoint.exists()

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        with atomic_path(self.checkpoint) as partial, partial.open("wb") as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # how torch reports a full disk
                raise (error.__context__ or error) from None

    def read_checkpoint(self) -> dict[str, Any]:
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            return {key: state[key] for key in ("step", "model", "trainer", "metrics")}
        except Exception as error:  # torch raises nearly every type on damaged input
            raise InputError(
                f"{self.checkpoint} is damaged or not a checkpoint of detector-train. Restore "
                "it, or pass --overwrite to start again."
            ) from error

    def finish(self, model: torch.nn.Module, blueprint: Blueprint, scores: dict[str, Any]) -> None:
        """Write the trained detector, and delete the checkpoint, which is no longer needed."""
        tensors = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
        guard = Guard()
        guard.write(self.weights, safetensors.torch.save(tensors))
        description = {self.version_key: FORMAT_VERSION, "scores": scores, **blueprint.describe()}
        guard.write(self.description, json_bytes(description, indent=2))
        self.checkpoint.unlink(missing_ok=True)

    def read_description(self) -> dict[str, Any]:
        if self.description.exists():
            return read_versioned(self.description, FORMAT_VERSION, self.version_key)
        if self.record.exists():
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
