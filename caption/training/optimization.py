"""The weights being trained, with their optimizer and their moving average, as one state."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor

from caption.models.interface import Captioner
from caption.training.schedule import TrainingConfig


class Optimization:
    def __init__(
        self, network: Captioner, config: TrainingConfig, steps_per_epoch: int, dtype: torch.dtype
    ) -> None:
        """Prepare to train the parameters that require gradients now."""
        self.network, self.config = network, config
        self.parameters = {n: p for n, p in network.named_parameters() if p.requires_grad}
        weights = list(self.parameters.values())
        groups = [
            {"params": [p for p in weights if p.ndim > 1], "weight_decay": config.weight_decay},
            {"params": [p for p in weights if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, config.adam_beta2), fused=True)
        self.scaler = torch.amp.GradScaler(weights[0].device.type, enabled=dtype == torch.float16)
        self.horizon = config.average_epochs * steps_per_epoch
        self.kept = copy.deepcopy(network).requires_grad_(False) if self.horizon else network
        """The network to validate and to save."""
        for module in self.kept.modules():
            if isinstance(module, torch.nn.RNNBase):
                module.flatten_parameters()  # cuDNN needs one block of weights, which a copy lacks

    def step(self, rate: float, steps_taken: int) -> None:
        """Apply the gradients of a loss that `scaler` has scaled, and clear them."""
        if self.config.max_gradient_norm is not None:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(
                self.parameters.values(), self.config.max_gradient_norm, foreach=None
            )
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.kept is not self.network:
            # Early on the average is shorter, so that it forgets the random start.
            weight = 1 / max(1, min(self.horizon, steps_taken / 4))
            with torch.no_grad():
                for average, current in zip(
                    self.kept.parameters(), self.network.parameters(), strict=True
                ):
                    average.lerp_(current, weight)

    def state(self) -> dict[str, Tensor]:
        tensors = {f"model/{name}": value for name, value in self.network.state_dict().items()}
        if self.kept is not self.network:
            tensors |= {f"average/{name}": value for name, value in self.kept.state_dict().items()}
        for name, parameter in self.parameters.items():
            for slot, value in self.optimizer.state.get(parameter, {}).items():
                tensors[f"adam/{name}/{slot}"] = value
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

        self.network.load_state_dict(under("model/"))
        if self.kept is not self.network:
            self.kept.load_state_dict(under("average/"))
        for name, parameter in self.parameters.items():
            slots = under(f"adam/{name}/").items()
            self.optimizer.state[parameter] = {slot: t.to(parameter.device) for slot, t in slots}
