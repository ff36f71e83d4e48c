"""Linear layers on oneDNN. In fp32, torch sends them to MKL, which is slower on AMD's CPUs."""

import platform

import torch
from torch import Tensor, nn


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and not (torch.is_autocast_enabled("cpu") or torch.is_grad_enabled()):
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return super().forward(input)


def use_onednn(model: nn.Module) -> None:
    if torch.backends.mkldnn.is_available() and platform.machine() == "x86_64":
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
