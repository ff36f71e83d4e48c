"""The spatial transformation layer (eq. 2 and 3).

Shapes: N captions, H × W = L cells in row-major order. θ is [N, 2, 3], and takes a point of the
output to its place in the input. Both run from -1 to 1 between the image's edges, x first.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BICUBIC = -0.75
"""The Φ of the usual bicubic interpolation, where learning starts."""
PACE = 0.1
"""Scales the layers that steer, so that they start near zero and learn at this share of
the rate. At the full rate they saturate in the first epoch, and the window stops moving."""


class SlowLinear(nn.Linear):
    """A linear layer whose output is scaled by `PACE`. It always runs in fp32."""

    def forward(self, input: Tensor) -> Tensor:
        return PACE * super().forward(input)


class SpatialTransformation(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRUCell(inputs, width)
        self.theta, self.kernel = SlowLinear(width, 6), SlowLinear(width, 2)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Eq. 2: θ, the kernel's Φ [N, 2], and the GRU's next state."""
        state = self.gru(PACE * inputs, state)
        change = self.theta(state).tanh().unflatten(1, (2, 3))
        phi = BICUBIC * (1 + self.kernel(state).tanh())
        return torch.eye(2, 3, device=state.device) + change, phi, state


def cubic_kernel(offsets: Tensor, phi: Tensor) -> Tensor:
    """Keys's (1981) family. Whatever Φ is, it is 1 at 0 and 0 at every other whole number."""
    d = offsets.abs().clamp(max=2)
    return (d - 1) * torch.where(d < 1, (phi + 2) * d * d - d - 1, phi * (d - 2).square())


def sampling_matrix(theta: Tensor, phi: Tensor, grid: tuple[int, int]) -> Tensor:
    """Eq. 3, as [N, L, L]: its product with a map [L, channels] is the transformed map.

    A point off the map reads its edge, and each row sums to one. With zeros out there, training
    uses the layer to turn the image down, and leaves it there.
    """
    points = F.affine_grid(theta, [len(theta), 1, *grid], align_corners=False).flatten(1, 2)
    weights = []
    for axis, side in enumerate(reversed(grid)):
        places = (((points[:, None, :, axis] + 1) * side - 1) / 2).clamp(0, side - 1)
        offsets = places - torch.arange(side, device=theta.device)[:, None]
        taps = cubic_kernel(offsets, phi[:, axis, None, None])
        weights.append(taps / taps.sum(dim=1, keepdim=True))
    across, down = weights  # [N, W, L] and [N, H, L]: a long last axis is several times faster
    return (down[:, :, None] * across[:, None]).flatten(1, 2).mT
