"""`detector-train` as a function: check everything, then start, resume or report a run."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from detectron2.engine import launch

from extract.detectors.blueprint import Blueprint
from extract.detectors.config import as_json
from extract.detectors.training.data import load_data
from extract.detectors.training.folder import DetectorFolder
from extract.detectors.training.imagenet import imagenet_weights
from extract.detectors.training.loop import TrainingRun, initial_model, train
from extract.detectors.training.options import TrainingOptions
from extract.detectors.training.recipe import FREE_KEYS, fit_to_data, preset_config
from multiview_core.errors import InputError, JobError
from multiview_core.jobs.skipped import Skipped, write_skipped
from multiview_core.speed.hardware import CPU, choose_device, gpu_count
from multiview_core.weights.search import WeightsFile

log = logging.getLogger(__name__)


def train_detector(
    options: TrainingOptions, set_up_process: Callable[[bool], None]
) -> tuple[dict[str, Any], list[Skipped]]:
    """Train a detector in `options.out`, and return its scores and the photos that it skipped.

    With several GPUs, each new process calls `set_up_process`, with whether it is the first.
    """
    out = DetectorFolder(options.out)
    device = _device(options)
    gpus = 0 if device == "cpu" else options.gpus
    earlier = {} if options.overwrite else out.newest.read_record() or {}
    preset = options.preset or earlier.get("preset") or ("fpn" if gpus else "small")
    config = preset_config(options.backbone, preset, options.overrides, gpus)
    config.MODEL.DEVICE = device
    data = load_data(options, earlier.get("annotations"))
    fit_to_data(config, options.overrides, len(data.training), len(data.classes))
    blueprint = Blueprint(config, data.classes, data.attributes)
    record = {
        "backbone": options.backbone,
        "preset": preset,
        "weights": options.weights and WeightsFile.at(options.weights).sha256,
        **data.describe(),
        "config": {key: value for key, value in as_json(config).items() if key not in FREE_KEYS},
    }
    with out.held():
        folder, fresh = out.choose(
            options.overwrite, lambda run: run.can_resume(record) and bool(run.read_checkpoint())
        )
        imagenet = None
        if fresh or not folder.can_resume(record):
            imagenet = options.weights or imagenet_weights(options.backbone)
            initial_model(blueprint, imagenet)  # fails, if it must, before a record is written
            folder.start(record)
        write_skipped(out.path, data.skipped)
        if folder.description.exists():
            log.info("The training in %s has already finished.", folder.path)
        else:
            log.info(
                "Training %s (preset %s) on %s: %d steps with batches of %d.",
                *(options.backbone, preset, device if gpus < 2 else f"{gpus} GPUs"),
                *(config.SOLVER.MAX_ITER, config.SOLVER.IMS_PER_BATCH),
            )
            _launch(TrainingRun(blueprint, data, folder, imagenet, set_up_process), options.gpus)
        out.settle(folder)
    return out.read_description()["scores"], data.skipped


def _device(options: TrainingOptions) -> str:
    device = choose_device(options.device)
    if device.type == "mps" and options.device in (None, "auto"):
        device = CPU
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"detectron2 trains on --device cpu, cuda or cuda:N, not {device}.")
    if options.gpus > max(1, gpu_count()):
        raise InputError(f"--gpus asks for {options.gpus} of {gpu_count()} CUDA devices.")
    if options.gpus > 1 and str(device) != "cuda":
        raise InputError("--gpus takes the first GPUs; choose them with $CUDA_VISIBLE_DEVICES.")
    return "cpu" if device.type == "cpu" else str(device)


def _launch(run: TrainingRun, processes: int) -> None:
    try:
        launch(train, processes, dist_url="auto", args=(run,))
    except torch.multiprocessing.ProcessRaisedException as error:
        # An error in another process comes back only as the text of its traceback.
        for kind in (InputError, JobError):
            if message := str(error).partition(f"\n{kind.__module__}.{kind.__name__}: ")[2]:
                raise kind(message.strip()) from error
        raise
