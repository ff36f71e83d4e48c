import pytest
import torch

pytest.importorskip("detectron2")

from extract.detectors.training.loop import make_optimizer
from extract.detectors.training.recipe import preset_config


def test_under_amp_the_unscaled_norm_is_clipped():
    config = preset_config("r18", "small", {}, gpus=0)
    config.SOLVER.AMP.ENABLED = True
    clipping = config.SOLVER.CLIP_GRADIENTS
    clipping.ENABLED, clipping.CLIP_TYPE, clipping.CLIP_VALUE = True, "norm", 1.0
    model = torch.nn.Linear(1, 1, bias=False)
    model.resnet = torch.nn.Identity
    optimizer, scaler = make_optimizer(model, config), torch.amp.GradScaler("cpu")
    scaler.scale(3 * model.weight.sum()).backward()
    scaler.step(optimizer)
    first_moment = optimizer.state[model.weight]["exp_avg"].item()
    assert first_moment == pytest.approx(1 - config.SOLVER.MOMENTUM, rel=1e-4)
