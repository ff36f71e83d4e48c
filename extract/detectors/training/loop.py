"""One process's part in training: detectron2's trainer, with hooks that log, score and save."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import AMPTrainer, HookBase, SimpleTrainer, create_ddp_model, hooks
from detectron2.solver import build_lr_scheduler, get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from detectron2.utils import comm

from extract.detectors.attribute_rcnn import AttributeRCNN
from extract.detectors.blueprint import Blueprint
from extract.detectors.training.batches import training_batches
from extract.detectors.training.data import TrainingData
from extract.detectors.training.folder import DetectorFolder
from extract.detectors.training.imagenet import load_imagenet
from extract.detectors.training.scoring import score_detector
from multiview_core.errors import JobError
from multiview_core.jobs.progress import Advance, track

log = logging.getLogger(__name__)

LOG_LINES = 50
"""About how many times a short run logs its losses. A long one does every 100 steps."""
BASELINE_PHOTOS = 200
"""Up to this many validation photos are also scored before the first step."""


@dataclass(frozen=True)
class TrainingRun:
    """All that each training process is given."""

    blueprint: Blueprint
    data: TrainingData
    folder: DetectorFolder
    imagenet: Path | None
    """The weights to start from. None resumes from the folder's checkpoint."""
    set_up_process: Callable[[bool], None]


def initial_model(blueprint: Blueprint, imagenet: Path | None) -> AttributeRCNN:
    """Build the model with seeded heads, on the ImageNet backbone if that is given."""
    torch.manual_seed(blueprint.config.SEED)
    model = blueprint.build("detector-train")
    if imagenet is not None:
        load_imagenet(model, imagenet)
    return model


def train(run: TrainingRun) -> None:
    """Take the remaining steps, and then score the detector and write it."""
    if comm.get_world_size() > 1:
        run.set_up_process(comm.is_main_process())
    solver = run.blueprint.config.SOLVER
    trainer, recorder, start = _start_or_resume(run)
    try:
        with track("Training", solver.MAX_ITER - start, "steps") as recorder.advance:
            trainer.train(start, solver.MAX_ITER)
    except FloatingPointError as error:
        raise JobError(
            f"Training diverged at step {trainer.iter + 1}. Start again with --overwrite and "
            f"--set SOLVER.BASE_LR={solver.BASE_LR / 5:g}."
        ) from error
    except torch.OutOfMemoryError as error:
        raise JobError(
            f"The GPU's memory is too small for {solver.IMS_PER_BATCH} photos a step. "
            "Start again with --overwrite and a lower --set SOLVER.IMS_PER_BATCH=N."
        ) from error
    scores = recorder.score(solver.MAX_ITER)
    if comm.is_main_process():
        run.folder.finish(recorder.model, run.blueprint, scores)


def _start_or_resume(run: TrainingRun) -> tuple[SimpleTrainer, "_RecordHook", int]:
    """Return a trainer that is ready to go on, its recording hook, and the steps taken so far."""
    config = run.blueprint.config
    state = {} if run.imagenet else run.folder.read_checkpoint()
    start = state.get("step", 0)
    model = initial_model(run.blueprint, run.imagenet).to(config.MODEL.DEVICE)
    optimizer = make_optimizer(model, config)
    trainer = (AMPTrainer if config.SOLVER.AMP.ENABLED else SimpleTrainer)(
        create_ddp_model(model, broadcast_buffers=False),
        training_batches(run.data.training, config, start),
        optimizer,
    )
    schedule = hooks.LRScheduler(optimizer, build_lr_scheduler(config, optimizer))
    recorder = _RecordHook(run, model, state.get("metrics", []))
    trainer.register_hooks([_SeedHook(config.SEED), schedule, recorder])
    if state:
        model.load_state_dict(state["model"])
        trainer.load_state_dict(state["trainer"])
        log.info("Resuming from step %d.", start)
    elif len(run.data.validation) <= BASELINE_PHOTOS:
        recorder.score(0)
    return trainer, recorder, start


def make_optimizer(model: AttributeRCNN, config: CfgNode) -> torch.optim.Optimizer:
    """Make AdamW, with a separate learning rate for the layers that ImageNet has trained."""
    solver = config.SOLVER
    pretrained = set(model.resnet().parameters())
    groups = []
    for group in get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    ):
        for old, factor in ((False, 1.0), (True, solver.BACKBONE_LR_FACTOR)):
            if members := [tensor for tensor in group["params"] if (tensor in pretrained) == old]:
                groups.append({**group, "params": members, "lr": group["lr"] * factor})
    optimizer = maybe_add_gradient_clipping(config, torch.optim.AdamW)
    # Under AMP a fused step is handed gradients that are still scaled, and would clip those.
    fused = not (solver.AMP.ENABLED and solver.CLIP_GRADIENTS.ENABLED)
    return optimizer(groups, betas=(solver.MOMENTUM, 0.99), fused=fused)


class _SeedHook(HookBase):
    """Makes the sampling of anchors and proposals depend on the step, and not on earlier draws."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def before_step(self) -> None:
        torch.manual_seed(hash((self.seed, self.trainer.iter, comm.get_rank())))


class _RecordHook(HookBase):
    """Logs, scores and saves when each is due. Only the first process has losses to write."""

    advance: Advance

    def __init__(
        self, run: TrainingRun, model: AttributeRCNN, metrics: list[dict[str, Any]]
    ) -> None:
        self.run, self.model, self.metrics = run, model, metrics
        self.config = run.blueprint.config
        self.losses: dict[str, list[float]] = defaultdict(list)

    def after_step(self) -> None:
        step, steps = self.trainer.iter + 1, self.trainer.max_iter
        latest = self.trainer.storage.latest()
        for name, (value, _) in latest.items():
            if "loss" in name:
                self.losses[name].append(value)
        self.advance(1)
        saving = step % self.config.SOLVER.CHECKPOINT_PERIOD == 0 or step == steps
        if self.losses and (saving or step % min(100, max(1, steps // LOG_LINES)) == 0):
            means = {name: fmean(values) for name, values in self.losses.items()}
            self.losses.clear()
            self._record({"step": step, "lr": latest["lr"][0], **means})
            if saving:
                log.info("Step %d of %d: loss %.3f.", step, steps, means["total_loss"])
        period = self.config.TEST.EVAL_PERIOD
        if period > 0 and step % period == 0 and step < steps:
            self.score(step)
        if saving and comm.is_main_process():
            state = {"model": self.model.state_dict(), "trainer": self.trainer.state_dict()}
            self.run.folder.save_checkpoint({"step": step, "metrics": self.metrics, **state})

    def score(self, step: int) -> dict[str, Any]:
        data = self.run.data
        scores = score_detector(self.model, data.validation, self.config)
        if scores:
            self._record({"step": step, **scores})
            figures = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
            log.info("Step %d: %s on %s.", step, figures, data.describe_validation())
        return {**scores, "photos": len(data.validation), "scored_on": data.scored_on}

    def _record(self, line: dict[str, Any]) -> None:
        self.metrics.append(line)
        self.run.folder.write_metrics(self.metrics)
