"""The work of `caption-train`: planning a run, holding its folder, and training it."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from caption.inference.device_check import check_device
from caption.metrics.evaluation import log_gain
from caption.training.distributed import ProcessGroup
from caption.training.earlier_general import earlier_start
from caption.training.gain import measure_gain
from caption.training.model_card import write_card
from caption.training.planning import Plan, Suppliers, TrainingRequest, plan_run
from caption.training.run_folder import (
    FEWEST_TO_CHOOSE_BY,
    RunFolder,
    can_choose_by,
    describe_environment,
)
from caption.training.settings import read_config
from caption.training.trainer import Trainer
from multiview_core.errors import InputError
from multiview_core.speed.hardware import autocast

log = logging.getLogger(__name__)


def train(
    request: TrainingRequest,
    device: torch.device,
    dtype: torch.dtype,
    suppliers: Suppliers,
    processes: ProcessGroup,
) -> dict[str, Any]:
    """Train or resume, and return the best epoch's metrics. The caller's seeds are kept."""
    folder = out = RunFolder(request.out)
    stored, implied, start = None, {}, None
    if not request.overwrite:
        stored = processes.run_on_rank_zero(lambda: out.newest.stored_config())
        implied = processes.run_on_rank_zero(lambda: out.newest.implied_settings())
        if request.init_name == "general":
            start = processes.run_on_rank_zero(lambda: earlier_start(out.newest))
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type), ExitStack() as stack:
        with processes.sync_errors():
            check_device(device)
            plan = plan_run(_with_defaults(request, implied), stored, device, suppliers, start)
        config = {"preset": plan.preset, **plan.settings.flat()}
        _require_same(processes, config | plan.data | {"device": device.type, "precision": dtype})
        environment = describe_environment(device, dtype, processes.size)
        with processes.sync_errors():
            if processes.is_rank_zero:
                stack.enter_context(out.held())
                folder, fresh = out.choose(
                    request.overwrite, lambda run: run.resumes(config, plan.data)
                )
                folder.begin(config, plan.data, plan.spec, environment, overwrite=fresh)
        _announce(plan, processes)
        trainer, started = Trainer(plan, folder, dtype, processes), time.monotonic()
        best = trainer.run().best
        assert best is not None
        seconds, gain = time.monotonic() - started, None
        if request.init and not start:
            with autocast(device, dtype):
                gain = measure_gain(folder.path, request.init, plan.validation, processes)
        processes.run_on_rank_zero(lambda: out.settle(folder))
        processes.run_on_rank_zero(lambda: write_card(out.path, plan, best, request.init_name))
    _summarise(trainer, best, seconds, request.out)
    if gain:
        log_gain(
            gain,
            len(plan.validation.corpus),
            "corrected" if plan.validates_on_corrections else "val",
        )
    return best


def _with_defaults(request: TrainingRequest, defaults: Mapping[str, Any]) -> TrainingRequest:
    """Add to the request the settings that neither its config file nor `--set` names."""
    in_file = read_config(request.config)[1]
    added = {name: value for name, value in defaults.items() if name not in in_file}
    return replace(request, settings={**added, **request.settings})


def _summarise(trainer: Trainer, best: Mapping[str, Any], seconds: float, out: Path) -> None:
    images = trainer.images_seen
    summary = {"trained": images, "seconds": seconds, "per_second": images / max(seconds, 1e-9)}
    summary["data_wait"] = trainer.seconds_waited / max(trainer.seconds_in_steps, 1e-9)
    speed = f"Trained for {seconds:,.0f} s, at {summary['per_second']:.1f} images a second. "
    model = "The model of the last epoch"
    if can_choose_by(best):
        model = (
            f"The best model, from epoch {best['epoch']} with a validation CIDEr of "
            f"{best['CIDEr']:.1f},"
        )
    log.info(
        "%s%s is in %s.",
        *(speed if images else "", model, out),
        extra={"event": "summary", "fields": summary | {"best": best}},
    )


def _require_same(processes: ProcessGroup, own: Mapping[str, Any]) -> None:
    first, *others = processes.gather(own)
    for rank, other in enumerate(others, 1):
        if differing := [name for name, value in first.items() if other.get(name) != value]:
            raise InputError(
                f"Processes 0 and {rank} differ in: {', '.join(differing)}. Give every node the "
                "same command, and the same store and captions."
            )


def _announce(plan: Plan, processes: ProcessGroup) -> None:
    corpus, batch_size = plan.training.corpus, plan.settings.training.batch_size
    device = plan.training.device
    log.info(
        "Training on %s, validating on %s. Views: %s. %s %s, %.1f million parameters, on %s.",
        *(plan.describe_data(), f"{len(plan.validation.corpus):,}"),
        *(", ".join(plan.spec.inputs.names), f"{len(corpus.tokenizer.vocabulary):,}"),
        corpus.tokenizer.kind,
        sum(p.numel() for p in plan.network.parameters()) / 1e6,
        device if processes.size == 1 else f"{device.type} in {processes.size} processes",
    )
    if len(plan.validation.corpus) < FEWEST_TO_CHOOSE_BY:
        log.info(
            "Choosing an epoch takes %d validation images, so the last epoch will be kept.",
            FEWEST_TO_CHOOSE_BY,
        )
    if batch_size < processes.size:
        log.warning(
            "batch_size (%d) is the total of all %d processes, so some have no image. Raise it.",
            *(batch_size, processes.size),
        )
