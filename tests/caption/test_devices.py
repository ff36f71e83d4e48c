"""The known faults of GPUs and Macs, each by its conditions on a CPU."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from caption.inference import device_check
from caption.models.attention import Attention
from caption.models.batches import Packing
from caption.speed.training import CpuAttention
from multiview_core.errors import JobError
from multiview_core.speed.hardware import CPU, gpu_count
from pipelines.jobs import training
from tests.caption.models.mock_cuda import Operators

compare = device_check._compare.__wrapped__


def on_a_faulty_device(monkeypatch, is_affected):
    """After the CPU's turn, attention reads the first image's queries for every image."""
    decode, attend, turns = device_check._decode, F.scaled_dot_product_attention, []

    def faulty(queries, *rest):
        wrong = len(turns) == 2 and is_affected(queries)
        return attend(queries[:1].expand_as(queries) if wrong else queries, *rest)

    monkeypatch.setattr(device_check, "_decode", lambda *it: turns.append(1) or decode(*it))
    monkeypatch.setattr(F, "scaled_dot_product_attention", faulty)


def test_a_device_with_a_wrong_kernel_is_refused(monkeypatch):
    on_a_faulty_device(monkeypatch, lambda queries: True)
    with pytest.raises(JobError, match="--device cpu"):
        compare(CPU)


def test_decoding_avoids_the_fault_of_mps_with_a_few_strided_queries(monkeypatch):
    seen = []
    on_a_faulty_device(monkeypatch, lambda it: seen.append(it) or not it.is_contiguous())
    compare(CPU)
    assert seen and all(it.shape[2] <= 8 and it.shape[3] == 64 for it in seen)


def test_padding_needs_no_index_copy():
    with Operators() as operators:
        padded = Packing.of([1, 2]).pad(torch.ones(3, 1))
    assert padded.flatten().tolist() == [1, 0, 1, 1]
    assert not operators.among({torch.ops.aten.index_copy_, torch.ops.aten.index_copy})


def test_attention_on_cuda_leaves_cudnn_out(monkeypatch):
    monkeypatch.setattr(Attention, "attend", lambda *_: torch.backends.cuda.cudnn_sdp_enabled())
    assert CpuAttention(4, 1, 0, ("", 0)).attend(SimpleNamespace(is_cuda=True), None, 0) is False


def test_gpus_whose_driver_is_too_old_are_not_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(training, "local_rank", lambda: 1)
    assert gpu_count() == 0 and training._own_device(None) is None
