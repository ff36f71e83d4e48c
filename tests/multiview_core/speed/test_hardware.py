import pytest
import torch
from torch.backends import cuda, cudnn

from multiview_core.speed.hardware import autocast


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_gpu_uses_neither_tf32_nor_cudnns_attention_but_only_within_the_block(dtype):
    def settings():
        return cudnn.allow_tf32, cuda.cudnn_sdp_enabled(), cudnn.enabled

    with autocast(torch.device("cuda"), dtype):
        assert settings() == (False, False, True)
    assert settings() == (True, True, True)
