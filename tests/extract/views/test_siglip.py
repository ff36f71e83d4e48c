"""The plain-torch SigLIP tower against transformers', and token merging by hand."""

import subprocess
import sys

import pytest
import safetensors.torch
import torch

from extract.views import siglip
from extract.views.base import ViewRequest
from extract.views.siglip_tower import SelfAttention, TowerShape
from extract.views.token_merging import MergedTokens
from multiview_core.errors import InputError
from multiview_core.speed.hardware import CPU, autocast
from multiview_core.weights.search import WeightsSearch
from tests.extract.views.towers import save_towers

SHAPE = TowerShape(width=16, heads=2, blocks=1, hidden=32, patch=32, side=2)


@pytest.fixture
def stock(tmp_path, monkeypatch):
    monkeypatch.setattr(siglip, "SHAPE", SHAPE)
    return save_towers(tmp_path, "Siglip").vision_model


def load(folder, name="siglip2", size=64):
    view = siglip.load(ViewRequest(name, WeightsSearch(name, folder), CPU, image_size=size))
    view.name = name
    return view


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("width", "height"), [(64, 64), (32, 32), (170, 96)])
@torch.inference_mode()
def test_the_tower_equals_transformers_at_any_size(tmp_path, stock, width, height):
    view, pixels = load(tmp_path, size=(width, height)), noise(3, 3, height, width)
    plain, expected = view.model, stock(pixel_values=pixels, interpolate_pos_encoding=True)
    view.prepare(CPU, torch.float32)
    maps, summaries = view.feature_map(pixels)
    assert view.model is not plain
    assert maps.shape[1:] == view.map_shape(view.request)
    torch.testing.assert_close(maps.flatten(2).mT, expected.last_hidden_state, atol=1e-4, rtol=0)
    torch.testing.assert_close(summaries, expected.pooler_output, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.inference_mode()
def test_a_merged_view_has_its_own_recipe_and_ignores_batch_mates(tmp_path, stock, dtype):
    view, pixels = load(tmp_path, "siglip2-merged:3", 96), noise(2, 3, 96, 96)
    assert view.architecture == load(tmp_path).architecture | {"merges": 3}
    assert view.prepare(CPU, dtype) == dtype
    with autocast(CPU, dtype):
        together, alone = view.feature_map(pixels)[0], view.feature_map(pixels[1:])[0]
    assert len(together[0].flatten(1).unique(dim=1).T) == 9 - 3
    torch.testing.assert_close(together[1:], alone, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        *((f"siglip2-merged:{pairs}", 64, "from 1 to 16") for pairs in ("0", "17", "x")),
        ("siglip2", 31, "--image-size of 32"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, stock, name, size, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, name, size)


def test_a_checkpoint_that_lacks_a_tensor_is_refused(tmp_path, stock):
    tensors = safetensors.torch.load_file(tmp_path / "model.safetensors")
    del tensors["vision_model.head.probe"]
    torch.save(tensors, tmp_path / "cut.pth")
    with pytest.raises(InputError, match="1 missing"):
        load(tmp_path / "cut.pth")


def test_merging_by_hand():
    tokens = MergedTokens.of(torch.tensor([[[1.0], [2.0], [4.0], [8.0]]]))
    once = tokens.merge(torch.tensor([[[1, 0.1], [0, 1], [1, 1], [1, 0]]]), 1)
    assert once.unmerged().flatten().tolist() == [4.5, 2, 4, 4.5]
    twice = once.merge(torch.tensor([[[0.0, 1], [1, 0], [1, 0]]]), 5)
    assert twice.unmerged().flatten().tolist() == pytest.approx([13 / 3, 2, 13 / 3, 13 / 3])
    assert twice.sizes.tolist() == [[1, 3]]


@torch.inference_mode()
def test_merging_equal_tokens_leaves_attention_as_it_was():
    torch.manual_seed(0)
    attention, patches = SelfAttention(SHAPE), noise(1, 3, 16)[:, [0, 0, 0, 1, 2]]
    merged = MergedTokens.of(patches).merge(patches, 2)
    found = attention(merged.vectors, merged.attention_bias())[0][:, merged.owners[0]]
    assert merged.sizes.tolist() == [[3, 1, 1]]
    torch.testing.assert_close(found, attention(patches, None)[0])


@pytest.mark.slow
def test_captioning_with_general_imports_no_slow_library(general):
    program = (
        "import sys, pipelines, PIL.Image\n"
        "pipelines.load_model('general').caption(PIL.Image.new('RGB', (64, 64)))\n"
        "print(*{'transformers', 'timm', 'torchvision', 'torch._dynamo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
