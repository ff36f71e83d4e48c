"""Fast copies of networks of several families, against those networks as they were built."""

import platform
from collections import Counter
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from torch import nn

from multiview_core.speed import conversion, onednn, recognition
from multiview_core.speed.conversion import Converter, speed_up
from multiview_core.speed.hardware import CPU, autocast

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")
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


# Each network, and the numbers of its residual blocks and of its MLPs that can be fused.
NETWORKS = {
    "basic": (partial(resnet, "BasicBlock"), 5, 0),
    "resnext": (partial(resnet, "Bottleneck", cardinality=2, base_width=32), 5, 0),
    "pooled shortcuts": (partial(resnet, "Bottleneck", avg_down=True, stem_type="deep"), 2, 0),
    "squeeze": (partial(resnet, "BasicBlock", block_args={"attn_layer": "se"}), 0, 0),
    "silu": (partial(resnet, "BasicBlock", act_layer="silu"), 0, 0),
    "relu6": (partial(resnet, "BasicBlock", act_layer="relu6"), 0, 0),
    "group norm": (partial(resnet, "BasicBlock", norm_layer="groupnorm1"), 0, 0),
    "hub basic": (partial(hub_resnet, "basic"), 3, 0),
    "hub bottleneck": (partial(hub_resnet, "bottleneck"), 3, 0),
    "dinov2": (dinov2, 0, 2),
    "siglip": (siglip, 0, 2),
    "vit": (partial(timm.create_model, "test_vit", img_size=64), 0, 6),
    "convnext": (partial(timm.create_model, "test_convnext", ls_init_value=1.0), 0, 9),
    "efficientnet": (partial(timm.create_model, "test_efficientnet"), 0, 0),
}


def built(name):
    torch.manual_seed(0)
    network = NETWORKS[name][0]().eval().requires_grad_(False)
    for key, tensor in network.state_dict().items():
        if key.endswith(("running_mean", "running_var", "bias")):
            tensor.add_(torch.rand_like(tensor) * 0.2)
    return network


@torch.inference_mode()
def output(network):
    x = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    x = x.to(next(network.parameters()).device)
    found = network.forward_features(x) if hasattr(network, "forward_features") else network(x)
    parts = [found] if torch.is_tensor(found) else found.values()
    return torch.cat([part.flatten(1) for part in parts], dim=1).float().cpu()


def fast_copy(network, device=CPU, dtype=torch.float32):
    return speed_up("The network", network.to(device), Converter(device, dtype), output)


def error(network, device=CPU, dtype=torch.float32):
    """How far a fast copy's output is from the network's."""
    expected, fast = output(network), fast_copy(network, device, dtype)
    assert fast is not network
    with autocast(device, onednn.float_type(dtype)):
        return (output(fast) - expected).norm() / expected.norm()


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03), (torch.int8, 0.06)]
)
def test_a_fast_copy_changes_only_the_rounding(name, dtype, tolerance):
    if not (onednn.has_int8() if dtype == torch.int8 else onednn.supports(dtype)):
        pytest.skip(f"needs oneDNN with {dtype}")
    assert error(built(name), CPU, dtype) < tolerance


@pytest.mark.parametrize("name", ["siglip", "vit"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.03), (torch.int8, 0.06)])
def test_a_transformer_gets_its_own_attention_and_int8(name, dtype, tolerance, monkeypatch):
    if not (onednn.has_int8() if dtype == torch.int8 else onednn.supports(dtype)):
        pytest.skip(f"needs oneDNN with {dtype}")
    network = built(name)
    fast = speed_up("It", network, Converter(CPU, dtype, transformer=True), output)
    x = torch.randn(3, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        expected = network(x)[0]
        with (
            autocast(CPU, onednn.float_type(dtype)),
            torch.profiler.profile(acc_events=True) as profile,
        ):
            found, with_other_mates = fast(x)[0], fast(torch.cat([x[:1], 9 * x[1:]]))[0]
    operators = " ".join(event.name for event in profile.events())
    assert ("qlinear" in operators) == (dtype == torch.int8) and "aten::_softmax" in operators
    assert (found - expected).norm() < tolerance * expected.norm()
    first = 0 if name == "siglip" else ...
    assert torch.equal(found[first], with_other_mates[first])


@on_x86
@pytest.mark.parametrize("name", NETWORKS)
def test_the_fast_path_is_not_lost_and_the_plain_network_is_left_alone(name, monkeypatch):
    network = built(name)
    expected, fast, fused = output(network), fast_copy(network), Counter()
    assert torch.equal(output(network), expected)
    assert not any("forward" in vars(module) for module in network.modules())

    def counted(operator, *arguments):
        """The last argument is what the operator fuses in: a residual, or an activation."""
        fused[operator.__name__] += arguments[-1] is not None and arguments[-1] != "none"
        return operator(*arguments)

    for operator in (onednn.convolution, onednn.linear):
        monkeypatch.setattr(onednn, operator.__name__, partial(counted, operator))
    output(fast)
    assert fused and (fused["convolution"], fused["linear"]) == NETWORKS[name][1:]


class Renamed(nn.Module):
    """DINOv2's MLP, as a later release of its library might write it."""

    def __init__(self, mlp):
        super().__init__()
        self.up, self.down = (it for it in mlp.children() if isinstance(it, nn.Linear))

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


def renamed_dinov2():
    network = built("dinov2")
    for layer in network.encoder.layer:
        layer.mlp = Renamed(layer.mlp)
    return network


def test_a_layer_is_recognised_under_any_names():
    network = renamed_dinov2()
    assert recognition.as_mlp(network.encoder.layer[0].mlp).activation == "gelu"
    assert error(network) < 1e-5


def removes_the_operators(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())


def changes_the_activation(monkeypatch):
    monkeypatch.setitem(onednn._POST_OPS, "gelu", ("sigmoid", [], ""))


def changes_the_product(monkeypatch):
    monkeypatch.setattr(onednn, "linear", lambda rows, *_: rows @ rows.T)


@on_x86
@pytest.mark.parametrize(
    ("upgrade", "reason"),
    [
        (removes_the_operators, "failed with AttributeError"),
        (changes_the_activation, "was off by"),
        (changes_the_product, "wrong result"),
    ],
)
def test_with_a_broken_operator_the_plain_network_runs(upgrade, reason, monkeypatch, caplog):
    expected, network = output(built("dinov2")), renamed_dinov2()
    upgrade(monkeypatch)
    assert torch.equal(output(fast_copy(network)), expected)
    (line,) = caplog.messages
    assert line.startswith("The network runs on its plain") and reason in line


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_stock_operators_run_on_other_cpus(dtype, tolerance, monkeypatch):
    monkeypatch.setattr(onednn.platform, "machine", lambda: "arm64")
    monkeypatch.setattr(conversion, "PackedConv", None)
    assert error(built("basic"), CPU, dtype) < tolerance and not onednn.has_int8()


@pytest.mark.parametrize("device", ["cpu", ON_CUDA])
@pytest.mark.parametrize("machine", [platform.machine(), "arm64"])
def test_the_narrow_start_stays_in_fp32(device, machine, monkeypatch):
    monkeypatch.setattr(onednn.platform, "machine", lambda: machine)
    device, types = torch.device(device), []
    fast = fast_copy(built("basic"), device, torch.bfloat16)
    for stage in (fast.conv1, fast.layer1, fast.layer2):
        stage.register_forward_hook(lambda _, __, out: types.append(out.dtype))
    with autocast(device, torch.bfloat16):
        output(fast)
    assert types == [torch.float32, torch.float32, torch.bfloat16]


@pytest.mark.skipif("not torch.cuda.is_available()")
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_in_half_precision(name):
    assert error(built(name), torch.device("cuda"), torch.float16) < 0.03
