"""Tuned networks of several families against themselves as their libraries built them."""

import copy
from functools import partial

import pytest
import timm
import torch
import transformers

from extract.tuning import processor
from extract.tuning.blocks import FusedBlock
from extract.tuning.tuner import Tuner

CPU = torch.device("cpu")
ON_CUDA = pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))
SHALLOW = {"layers": (1, 2, 1, 1), "channels": (16, 72, 72, 80), "zero_init_last": False}


def resnet(block, **options):
    return timm.models.ResNet(getattr(timm.models.resnet, block), **SHALLOW, **options)


def hub_resnet(kind):
    shape = {"embedding_size": 16, "hidden_sizes": [16, 288], "depths": [1, 2]}
    return transformers.ResNetModel(transformers.ResNetConfig(layer_type=kind, **shape))


def dinov2():
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.Dinov2Model(transformers.Dinov2Config(patch_size=16, **shape))


def siglip():
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    shape |= {"num_attention_heads": 2, "image_size": 64}
    return transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**shape))


# Each network, and the number of its blocks that can be fused.
NETWORKS = {
    "basic": (partial(resnet, "BasicBlock"), 5),
    "resnext": (partial(resnet, "Bottleneck", cardinality=2, base_width=32), 5),
    "pooled shortcuts": (partial(resnet, "Bottleneck", avg_down=True, stem_type="deep"), 1),
    "squeeze": (partial(resnet, "BasicBlock", block_args={"attn_layer": "se"}), 0),
    "silu": (partial(resnet, "BasicBlock", act_layer="silu"), 0),
    "group norm": (partial(resnet, "BasicBlock", norm_layer="groupnorm1"), 0),
    "hub basic": (partial(hub_resnet, "basic"), 3),
    "hub bottleneck": (partial(hub_resnet, "bottleneck"), 3),
    "dinov2": (dinov2, 0),
    "siglip": (siglip, 0),
    "vit": (partial(timm.create_model, "test_vit", img_size=64), 0),
    "convnext": (partial(timm.create_model, "test_convnext", ls_init_value=1.0), 0),
    "efficientnet": (partial(timm.create_model, "test_efficientnet"), 0),
}


def built(name):
    torch.manual_seed(0)
    network = NETWORKS[name][0]().eval().requires_grad_(False)
    for key, tensor in network.state_dict().items():
        if key.endswith(("running_mean", "running_var", "bias")):
            tensor.add_(torch.rand_like(tensor) * 0.2)
    return network


@torch.inference_mode()
def output(network, device=CPU, dtype=torch.float32):
    x = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(device)
    with torch.autocast(device.type, processor.float_type(dtype), dtype != torch.float32):
        found = network.forward_features(x) if hasattr(network, "forward_features") else network(x)
    parts = [found] if torch.is_tensor(found) else found.values()
    return torch.cat([part.flatten() for part in parts]).float().cpu()


def error(name, device, dtype):
    """How far tuning moves the network's output, and the number of blocks that it fused."""
    ours = copy.deepcopy(stock := built(name)).to(device)
    Tuner(device, dtype).tune(ours)
    expected, found = output(stock), output(ours, device, dtype)
    fused = sum(isinstance(module, FusedBlock) for module in ours.modules())
    return (found - expected).norm() / expected.norm(), fused


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03), (torch.int8, 0.06)]
)
def test_tuning_changes_only_the_rounding(name, dtype, tolerance):
    if not processor.can_pack(dtype):
        pytest.skip(f"needs oneDNN with {dtype}")
    distance, fused = error(name, CPU, dtype)
    assert distance < tolerance and fused == NETWORKS[name][1]


@pytest.mark.parametrize("lack", ["x86", "an operator"])
def test_stock_layers_run_where_the_private_ones_are_absent(lack, monkeypatch):
    if lack == "x86":
        monkeypatch.setattr(processor.platform, "machine", lambda: "arm64")
    else:
        monkeypatch.setattr(processor, "_FLOAT_OPS", ("_no_such_operator",))
    assert error("basic", CPU, torch.float32) == (0, 0) and not processor.has_int8()
    assert 0 < error("basic", CPU, torch.bfloat16)[0] < 0.03


@pytest.mark.parametrize("device", ["cpu", ON_CUDA])
@pytest.mark.parametrize("packs", [True, False])
def test_the_narrow_start_stays_in_fp32(device, packs, monkeypatch):
    if not packs:
        monkeypatch.setattr(processor, "_FLOAT_OPS", ("_no_such_operator",))
    network, types = built("basic").to(device), []
    Tuner(torch.device(device), torch.bfloat16).tune(network)
    for stage in (network.conv1, network.layer1, network.layer2):
        stage.register_forward_hook(lambda _, __, out: types.append(out.dtype))
    output(network, torch.device(device), torch.bfloat16)
    assert types == [torch.float32, torch.float32, torch.bfloat16]


@pytest.mark.skipif("not torch.cuda.is_available()")
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_in_half_precision(name):
    assert error(name, torch.device("cuda"), torch.float16)[0] < 0.03
