"""The spatial transformation layer (eq. 2 and 3).

Shapes: N captions, H × W = L cells in row-major order. θ is [N, 2, 3], and takes a point of the
output to its place in the input. Both run from -1 to 1 between the image's edges, x first.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BICUBIC = -0.75
"""The Φ of the usual bicubic interpolation, where learning starts."""


def quiet_head(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts near zero. It is a stock one, so that geometry is never in int8."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.1 / inputs**0.5)
    nn.init.zeros_(layer.bias)
    return layer


class SpatialTransformation(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRUCell(inputs, width)
        self.theta, self.kernel = quiet_head(width, 6), quiet_head(width, 2)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Eq. 2: θ, the kernel's Φ [N, 2], and the GRU's next state."""
        state = self.gru(inputs, state)
        change = self.theta(state).tanh().unflatten(1, (2, 3))
        phi = BICUBIC * (1 + self.kernel(state).tanh())
        return torch.eye(2, 3, device=state.device) + change, phi, state


def cubic_kernel(offsets: Tensor, phi: Tensor) -> Tensor:
    """Keys's (1981) family. Whatever Φ is, it is 1 at 0 and 0 at every other whole number."""
    d = offsets.abs().clamp(max=2)
    return (d - 1) * torch.where(d < 1, (phi + 2) * d * d - d - 1, phi * (d - 2).square())


def sampling_matrix(theta: Tensor, phi: Tensor, grid: tuple[int, int]) -> Tensor:
    """Eq. 3, as [N, L, L]: its product with a map [L, channels] is the transformed map."""
    points = F.affine_grid(theta, [len(theta), 1, *grid], align_corners=False).flatten(1, 2)
    weights = []
    for axis, side in enumerate(reversed(grid)):
        places = ((points[:, None, :, axis] + 1) * side - 1) / 2
        offsets = places - torch.arange(side, device=theta.device)[:, None]
        weights.append(cubic_kernel(offsets, phi[:, axis, None, None]))
    across, down = weights  # [N, W, L] and [N, H, L]: a long last axis is several times faster
    return (down[:, :, None] * across[:, None]).flatten(1, 2).mT
