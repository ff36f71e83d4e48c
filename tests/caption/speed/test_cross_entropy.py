import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from caption.speed.cross_entropy import cross_entropy


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_losses_and_gradients_are_torchs_across_blocks(dtype, smoothing):
    torch.manual_seed(0)
    logits, weights = (3 * torch.randn(130, 5000)).to(dtype), torch.randn(130)
    if not smoothing:
        logits[:, 0] = -torch.inf
    logits, targets = logits.requires_grad_(), torch.randint(1, 5000, [130])
    found = cross_entropy(logits, targets, smoothing)
    exact = logits.double()  # with smoothing, torch's gradient in fp32 can be off by 2e-5
    expected = F.cross_entropy(exact, targets, reduction="none", label_smoothing=smoothing).float()
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(loss, logits, weights)[0] for loss in (found, expected)))
