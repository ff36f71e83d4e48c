"""The backbones and presets of `detector-train`, and the detectron2 config that they add up to."""

import math
from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode, get_cfg

from extract.detectors.config import Settings, make_config
from extract.detectors.training.options import BACKBONES
from multiview_core.errors import InputError
from multiview_core.jobs.cores import usable_cores

EPOCHS = 12
MIN_STEPS = 1000
"""A small set is shown more often than `EPOCHS` times: new heads need this many updates."""

FREE_KEYS = (
    "DATALOADER.NUM_WORKERS",
    "MODEL.DEVICE",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.EVAL_PERIOD",
)
"""The keys that may change when a run is resumed."""

_COMMON = {
    # timm's ResNets read RGB and have their stride in the 3×3 convolution.
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
    "INPUT.MIN_SIZE_TRAIN": (600,),
    "INPUT.MAX_SIZE_TRAIN": 1000,
    "INPUT.MIN_SIZE_TEST": 600,
    "INPUT.MAX_SIZE_TEST": 1000,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.01,
    "SOLVER.BASE_LR": 1e-4,
    "SOLVER.WEIGHT_DECAY": 0.05,
    "SOLVER.WEIGHT_DECAY_BIAS": 0.0,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
    "SOLVER.CHECKPOINT_PERIOD": 1000,
    "SEED": 0,
}
_FPN = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4", "p5", "p6"],
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 2000,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 1000,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 1000,
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3", "p4", "p5"],
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 2,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
}
_PRESETS: dict[str, Settings] = {
    "c4": {"MODEL.RPN.POST_NMS_TOPK_TEST": 300, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 128},
    "fpn": _FPN,
    "small": {
        **_FPN,
        "INPUT.MIN_SIZE_TRAIN": (320,),
        "INPUT.MAX_SIZE_TRAIN": 512,
        "INPUT.MIN_SIZE_TEST": 320,
        "INPUT.MAX_SIZE_TEST": 512,
        "MODEL.BACKBONE.FREEZE_AT": 5,
        "MODEL.FPN.OUT_CHANNELS": 64,
        "MODEL.FPN.NORM": "GN",
        "MODEL.ANCHOR_GENERATOR.SIZES": [[16], [32], [64], [128], [256]],
        "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 300,
        "MODEL.RPN.PRE_NMS_TOPK_TEST": 300,
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": 300,
        "MODEL.RPN.POST_NMS_TOPK_TEST": 300,
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 128,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 512,
        "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
        "SOLVER.IMS_PER_BATCH": 1,
        "SOLVER.BASE_LR": 1e-3,
        "SOLVER.BACKBONE_LR_FACTOR": 0.1,
        "SOLVER.CHECKPOINT_PERIOD": 200,
    },
}
# Keys that this trainer would pass over, or that the data decides.
_FIXED_KEYS = (
    *("DATASETS", "DATALOADER", "OUTPUT_DIR", "VERSION", "VIS_PERIOD", "CUDNN_BENCHMARK", "GLOBAL"),
    *("INPUT.CROP", "INPUT.FORMAT", "INPUT.MASK_FORMAT", "MODEL.DEVICE", "MODEL.WEIGHTS"),
    *("MODEL.META_ARCHITECTURE", "MODEL.LOAD_PROPOSALS", "MODEL.MASK_ON", "MODEL.KEYPOINT_ON"),
    *("MODEL.ROI_HEADS.NUM_CLASSES", "MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES", "MODEL.RETINANET"),
    *("MODEL.ROI_BOX_CASCADE_HEAD", "MODEL.ROI_MASK_HEAD", "MODEL.ROI_KEYPOINT_HEAD"),
    *("MODEL.SEM_SEG_HEAD", "MODEL.PANOPTIC_FPN", "SOLVER.NESTEROV", "SOLVER.REFERENCE_WORLD_SIZE"),
    *("TEST.AUG", "TEST.PRECISE_BN", "TEST.EXPECTED_RESULTS", "TEST.KEYPOINT_OKS_SIGMAS"),
)
_POSITIVE_KEYS = ("MAX_ITER", "IMS_PER_BATCH", "BASE_LR", "CHECKPOINT_PERIOD")


def preset_config(backbone: str, preset: str, overrides: Mapping[str, Any], gpus: int) -> CfgNode:
    """Make and check as much of the config as can be settled before the data is read."""
    net = BACKBONES[backbone]
    for key in overrides:
        if key.startswith(_FIXED_KEYS) and key != "DATALOADER.NUM_WORKERS":
            raise InputError(
                f"--set cannot change {key}: detector-train sets it or has no use for it."
            )
    if preset == "c4" and net.depth < 50:
        raise InputError(f"detectron2 has no C4 head for {backbone}. Use --preset fpn, or r50.")
    base = get_cfg()
    base.SOLVER.BACKBONE_LR_FACTOR = 1.0
    settings = {
        **_COMMON,
        "MODEL.RESNETS.DEPTH": net.depth,
        "MODEL.RESNETS.NUM_GROUPS": net.groups,
        "MODEL.RESNETS.WIDTH_PER_GROUP": net.group_width,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64 if net.depth < 50 else 256,
        "SOLVER.IMS_PER_BATCH": 4 * max(gpus, 1),
        "DATALOADER.NUM_WORKERS": min(4, usable_cores() // gpus - 1) if gpus else 0,
        **_PRESETS[preset],
    }
    if gpus > 1:
        settings["SOLVER.IMS_PER_BATCH"] = max(settings["SOLVER.IMS_PER_BATCH"], gpus)
    config = make_config({**settings, **overrides}, "--set", base)
    config.DATALOADER.NUM_WORKERS = max(config.DATALOADER.NUM_WORKERS, 0)
    _check(config, gpus)
    return config


def fit_to_data(config: CfgNode, overrides: Mapping[str, Any], photos: int, classes: int) -> None:
    """Set the number of classes, and the parts of the schedule that the user left open."""
    solver = config.SOLVER
    config.MODEL.ROI_HEADS.NUM_CLASSES = classes
    if "SOLVER.MAX_ITER" not in overrides:
        solver.MAX_ITER = max(MIN_STEPS, math.ceil(EPOCHS * photos / solver.IMS_PER_BATCH))
    if "SOLVER.WARMUP_ITERS" not in overrides:
        solver.WARMUP_ITERS = min(1000, math.ceil(solver.MAX_ITER / 20))
    if "SOLVER.STEPS" not in overrides:
        solver.STEPS = (solver.MAX_ITER * 3 // 4,)


def _check(config: CfgNode, gpus: int) -> None:
    for key in _POSITIVE_KEYS:
        if config.SOLVER[key] <= 0:
            raise InputError(f"SOLVER.{key} must be above 0, not {config.SOLVER[key]}.")
    choices = {
        "SOLVER.LR_SCHEDULER_NAME": ("WarmupCosineLR", "WarmupMultiStepLR"),
        "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice", "range"),
        "INPUT.RANDOM_FLIP": ("horizontal", "none"),
    }
    for key, allowed in choices.items():
        section, name = key.split(".")
        if config[section][name] not in allowed:
            raise InputError(f"{key} is {' or '.join(allowed)}, not {config[section][name]!r}.")
    sizes = config.INPUT
    sides = [sizes.MAX_SIZE_TRAIN, sizes.MIN_SIZE_TEST, sizes.MAX_SIZE_TEST, *sizes.MIN_SIZE_TRAIN]
    if not sizes.MIN_SIZE_TRAIN or not all(isinstance(side, int) and side >= 32 for side in sides):
        raise InputError("The sizes under INPUT must be whole numbers of pixels, 32 or more.")
    if config.SEED < 0:
        raise InputError("SEED must be 0 or more, so that a resumed run sees the same batches.")
    if config.SOLVER.IMS_PER_BATCH % max(gpus, 1):
        raise InputError(f"SOLVER.IMS_PER_BATCH must be a multiple of --gpus ({gpus}).")
    if config.SOLVER.AMP.ENABLED and not gpus:
        raise InputError("SOLVER.AMP.ENABLED needs a CUDA device.")
