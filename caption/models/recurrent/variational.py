"""The variational form (eq. 12 to 14).

Shapes: N captions, P steps of all captions, L cells, C width of a code, D of the decoder.
A Gaussian is [..., 2 C]: its mean, and the logarithm of its standard deviation.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CANVAS_WIDTH = 16
"""The width of each cell before the last layer of the reconstruction."""
FIRST_LOG_DEVIATION = -2.0
"""A code's noise at the start. With more, the decoder learns to do without the image."""


def kl_divergence(posterior: Tensor, prior: Tensor) -> Tensor:
    """Return KL(posterior ‖ prior) for each row."""
    (mean, log_deviation), (prior_mean, prior_log) = posterior.chunk(2, -1), prior.chunk(2, -1)
    log_ratio, gap = log_deviation - prior_log, (mean - prior_mean) / prior_log.exp()
    return (((2 * log_ratio).exp() + gap.square() - 1) / 2 - log_ratio).sum(-1)


class Variational(nn.Module):
    def __init__(
        self, width: int, decoder_width: int, cells: int, inputs: int, bernoulli: bool, beta: float
    ) -> None:
        super().__init__()
        self.bernoulli, self.beta = bernoulli, beta
        self.posterior, self.prior = (
            nn.Linear(width, 2 * width),
            nn.Linear(decoder_width, 2 * width),
        )
        nn.init.constant_(self.posterior.bias[width:], FIRST_LOG_DEVIATION)
        self.canvas = nn.Linear(decoder_width + width, cells * CANVAS_WIDTH)
        self.paint = nn.Linear(CANVAS_WIDTH, inputs)

    def forward(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 12: a code, and its Gaussian. Outside training the code is the mean."""
        posterior = self.posterior(context).float()
        mean, log_deviation = posterior.chunk(2, -1)
        if not self.training:
            return mean, posterior
        return mean + log_deviation.exp() * torch.randn_like(mean), posterior

    def kl(self, posteriors: Tensor, previous: Tensor) -> Tensor:
        """Sum each step's divergence from eq. 13's prior, given the state [P, D] before it."""
        return kl_divergence(posteriors, self.prior(previous).float().tanh()).sum()

    def reconstruction(self, summary: Tensor, inputs: Tensor, present: Tensor) -> Tensor:
        """-log P(V₀ | w, Z) up to a constant, summed over captions. `summary` [N, D + C] is each
        one's last state and mean code, and `inputs` [N, L, ...] its image."""
        canvas = F.gelu(self.canvas(summary)).unflatten(1, (-1, CANVAS_WIDTH))
        painted = self.paint(canvas).float()
        if self.bernoulli:
            errors = F.binary_cross_entropy_with_logits(painted, inputs, reduction="none")
        else:
            errors = F.mse_loss(painted, inputs, reduction="none") / 2
        return (errors.sum(dim=2) * present).sum()
