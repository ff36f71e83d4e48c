"""The Visual Genome detectors, on shallow and narrow versions of their networks."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.ops import box_iou

from extract.views.base import BoxRule, Picture, ViewRequest
from extract.views.registry import load_view
from multiview_core.errors import InputError, JobError
from multiview_core.speed.hardware import Hardware
from multiview_core.speed.onednn import float_type, has_int8
from multiview_core.weights.search import WeightsSearch
from tests.extract.views.seeded import seeded_photo, seeded_tensor
from tests.file_server import serve
from tests.support import run

bottom_up = pytest.importorskip("extract.views.bottom_up")

ANCHORS = "proposal_generator.anchor_generator.cell_anchors.0"
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
every_view = pytest.mark.parametrize(
    "small", ["r101", "r152", "x101", "r101-lxmert"], indirect=True
)


class Small:
    """A view's name, bound to a small network and seeded tensors for it."""

    def __init__(self, name, folder, monkeypatch, stem_width=8, depths=(1, 1, 1, 2)):
        self.name, self.path = name, folder / "given.pth"
        self.table = bottom_up.DETECTORS
        full = self.table[name].network
        self.network = partial(full.func, depths, stem_width=stem_width, **full.keywords)
        monkeypatch.setitem(self.table, name, replace(self.table[name], network=self.network))
        torch.manual_seed(0)
        self.tensors = self.network().state_dict()
        for key, tensor in self.tensors.items():
            if tensor.ndim == 4:
                gain = 0.02 if re.search("stem|anchor_deltas", key) else 1
                nn.init.kaiming_normal_(tensor).mul_(gain)
            elif re.search("norm|bn", key):
                tensor.add_(torch.rand_like(tensor) * 0.4 - 0.2)

    def view(self, device="cpu", image_size=160, **options):
        torch.save(self.tensors, self.path)
        weights = WeightsSearch(self.name, self.path)
        request = ViewRequest(self.name, weights, torch.device(device), image_size, **options)
        return load_view(request)


@pytest.fixture
def small(request, tmp_path, monkeypatch):
    return Small(getattr(request, "param", "r152"), tmp_path, monkeypatch)


def picture(view, width=333, height=217, seed=0):
    patches = np.random.default_rng(seed).integers(0, 256, (9, 9, 3), dtype=np.uint8)
    image = Image.fromarray(patches).resize((width, height))
    return Picture(view.resize.apply(image, view.resize.target(width, height)), height, width)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@every_view
@pytest.mark.parametrize("size", [(640, 427), (1600, 500)])
def test_finds_boxes_in_original_pixels_that_pool_to_the_same_features(small, size, monkeypatch):
    view = small.view(box_rule=BoxRule(1000, 1000))
    seen = picture(view, *size)
    [found] = view.find([seen])
    assert len(np.unique(found.boxes, axis=0)) == len(found) > 10
    assert (np.diff(found.scores) <= 0).all()
    assert found.boxes.min() >= 0 and (found.boxes[:, 2:] <= size).all()
    np.testing.assert_allclose(found.boxes[:, 2:].max(axis=0), size, rtol=0.02)

    monkeypatch.delattr(view.model, "proposal_generator")  # pooling needs no RPN
    [pooled] = view.pool([seen], [found.boxes[::-1]])
    assert np.array_equal(pooled.boxes, found.boxes[::-1])
    assert_close(pooled.features, found.features[::-1])


def test_a_proposal_on_half_a_cell_is_pooled_as_it_was_proposed(small, monkeypatch):
    view = small.view(image_size=600)
    proposals = torch.arange(8.0, 600, 16)[:, None].repeat(1, 4)
    monkeypatch.setattr(view.model, "propose", lambda *arguments: proposals)
    short = 0
    for side in range(400, 440):
        seen = Picture(np.empty((600, 600, 3)), side, side)
        scale = view._scale(seen)
        short += int((proposals / scale * scale < proposals).sum())
        assert (view._propose(seen, None) * scale >= proposals).all()
    assert short > 0


def test_tied_proposals_are_repeatable_and_still_suppressed(small):
    small.tensors["proposal_generator.rpn_head.objectness_logits.bias"][12:] += 100
    small.tensors["proposal_generator.rpn_head.anchor_deltas.weight"].zero_()
    small.tensors["proposal_generator.rpn_head.anchor_deltas.bias"].zero_()
    view = small.view()
    seen = picture(view, 160, 160)
    first, second = (view._propose(seen, view._feature_map(seen)) for _ in range(2))
    assert len(first) > 10 and torch.equal(first, second)
    inclusive = first + torch.tensor([0, 0, 1, 1])
    assert box_iou(inclusive, inclusive).triu(1).max() <= 0.7 + 1e-6


@pytest.mark.parametrize("name", ["r101", "r152", "x101"])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.int8, 0.06)]
)
def test_the_fast_copy_changes_only_the_rounding(
    name, device, dtype, tolerance, tmp_path, monkeypatch
):
    if dtype == torch.int8 and not (device == "cpu" and has_int8()):
        pytest.skip("needs a CPU with VNNI")
    view = Small(name, tmp_path, monkeypatch, stem_width=32).view(device, image_size=64)
    seen = picture(view)
    boxes = np.float32([[10, 20, 200, 150], [5, 5, 5, 5], [-50, -50, 900, 900], [0, 0, 1e30, 1e30]])
    [expected] = view.pool([seen], [boxes[:3]])
    plain = view.model
    assert view.prepare(torch.device(device), dtype) == dtype and view.model is not plain
    blocks = [it for it in view.model.modules() if hasattr(it, "conv3")]
    assert len(blocks) >= 4 and not any(hasattr(it.conv3, "weight") for it in blocks)  # all fused
    with torch.inference_mode(), torch.autocast(device, float_type(dtype), dtype != torch.float32):
        [pooled], [found] = view.pool([seen], [boxes]), view.find([seen])
    errors = np.linalg.norm(pooled.features[:3] - expected.features, axis=1)
    limit = tolerance if device == "cpu" else max(tolerance, 5e-3)  # cuDNN's fp32 is TF32
    assert (errors <= limit * np.linalg.norm(expected.features, axis=1)).all()
    assert np.isfinite(pooled.features).all() and len(found) >= 10


@every_view
def test_results_do_not_depend_on_the_batch(small):
    view = small.view()
    pictures = [picture(view, 666, 434, seed=1), picture(view)]
    [other, together], [alone] = view.find(pictures), view.find(pictures[1:])
    assert np.array_equal(together.boxes, alone.boxes)
    assert np.array_equal(together.features, alone.features)
    assert not np.allclose(other.features[0], alone.features[0])


@every_view
def test_pools_any_box(small):
    view = small.view()
    boxes = [[5, 5, 5, 5], [5, 5, 5.1, 90], [332, 216, 333, 217], [90, 90, 10, 10]]
    boxes = np.float32([*boxes, [-50, -50, 900, 900], [400, 400, 500, 500], [0, 0, 1e30, 1e30]])
    [pooled] = view.pool([picture(view)], [boxes])
    assert np.array_equal(pooled.rounded().boxes, boxes)
    assert pooled.features.shape == (len(boxes), view.width)


@every_view
@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 1), (300, 200)])
def test_a_blank_or_tiny_image_has_a_region(small, size):
    view = small.view()
    pixels = view.resize.apply(Image.new("RGB", size), view.resize.target(*size))
    [found] = view.find([Picture(pixels, size[1], size[0])])
    assert np.isfinite(found.features).all()
    assert (found.boxes[:, :2] < found.boxes[:, 2:]).all() and (found.boxes[:, 2:] <= size).all()


@every_view
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_boxes_in_full_precision(small, device, dtype):
    view = small.view(device, image_size=64)
    seen = picture(view)
    with torch.inference_mode(), torch.autocast(device, dtype):
        [found] = view.find([seen])
    [exact] = view.pool([seen], [found.boxes])
    assert found.features.dtype == found.boxes.dtype == found.scores.dtype == np.float32
    assert np.linalg.norm(found.features - exact.features) < 0.05 * np.linalg.norm(exact.features)
    proposals = torch.from_numpy(found.boxes) * view._scale(seen).cpu()
    assert (proposals - proposals.to(dtype).float()).abs().max() > 1e-3


@every_view
def test_names_and_recipe(small):
    view = small.view(image_size=None, box_rule=BoxRule(3, 3))
    sides = view.resize.target(900, 1000)[0], view.resize.target(1600, 500)[0]
    assert sides == ((800, 1333) if small.name == "r101-lxmert" else (600, 1000))
    assert json.loads(json.dumps(view.architecture)) == view.architecture
    assert view.region_rule.max_boxes == 3
    if small.name == "x101":
        assert not view.class_names and not view.attribute_names
    else:
        assert (len(view.class_names), len(view.attribute_names)) == (1600, 400)
        assert (view.class_names[0], view.attribute_names[0]) == ("yolk", "gray")


@every_view
@pytest.mark.parametrize(("size", "shape"), [(120, (62, 200, 3)), ((96, 64), (64, 96, 3))])
def test_honours_the_image_size(small, size, shape):
    view = small.view(image_size=size, box_rule=BoxRule(3, 3))
    seen = picture(view, 1600, 498)
    assert seen.pixels.shape == shape
    assert len(view.find([seen])[0]) == 3


def test_x101_resizes_as_detectron2_does(tmp_path, monkeypatch):
    from detectron2.data.transforms import ResizeShortestEdge

    resize = Small("x101", tmp_path, monkeypatch).view(image_size=None).resize
    for size in [(640, 427), (1600, 500), (333, 500)]:
        pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8)
        expected = ResizeShortestEdge(600, 1000).get_transform(pixels).apply_image(pixels)
        assert np.array_equal(resize.apply(Image.fromarray(pixels), resize.target(*size)), expected)


def test_uses_a_checkpoints_anchors_and_else_caffes(small):
    def anchors():
        return small.view().model.proposal_generator.anchor_generator([torch.zeros(1, 1)])[0].tensor

    small.tensors[ANCHORS] = torch.ones(12, 4)
    assert (anchors() == 1).all()
    del small.tensors[ANCHORS]
    # From py-faster-rcnn, whose table of anchors counts pixels from 1.
    expected = [[-83, -39, 100, 56], [-119, -119, 136, 136], [-167, -343, 184, 360]]
    assert (anchors()[[1, 6, 11]] + 1).tolist() == expected


@every_view
def test_accepts_tensors_that_it_never_uses_but_no_other_network(small):
    extras = ("pixel_mean", "pixel_std", "backbone.stem.conv1.norm.num_batches_tracked")
    extras += ("roi_heads.box_predictor.bbox_pred.weight", "roi_heads.mask_head.conv1.weight")
    small.tensors |= dict.fromkeys(extras, torch.ones(3))
    small.tensors.setdefault(ANCHORS, torch.ones(15, 4))
    small.view()
    del small.tensors["backbone.stem.conv1.norm.running_var"]
    small.tensors["backbone.res4.9.conv1.weight"] = torch.ones(3)
    advice = f"{re.escape(small.table[small.name].url)}. Pass it as --weights {small.name}=PATH"
    with pytest.raises(InputError, match=f"1 missing.*running_var.*1 unexpected.*{advice}"):
        small.view()


def test_first_use_downloads_and_caches_only_the_right_file(small, tmp_path, monkeypatch):
    request = ViewRequest("r152", WeightsSearch("r152"), torch.device("cpu"))
    monkeypatch.setenv("MULTIVIEW_CAPTION_CACHE", str(tmp_path / "cache"))
    torch.save({"other": torch.ones(1)}, small.path)
    wrong = small.path.read_bytes()
    torch.save({"model": small.tensors}, small.path)
    right = small.path.read_bytes()

    with serve(monkeypatch) as server:
        small.table["r152"] = replace(small.table["r152"], url=f"{server.url}/share/file")
        for content, cause in [(b"<html>", "web page"), (right[:-9], "cut"), (wrong, "missing")]:
            server.files["file"] = content
            with pytest.raises(JobError, match=f"{cause}.*--weights r152=PATH.$"):
                load_view(request)
            assert not list((tmp_path / "cache").glob("*.pth"))
        assert (tmp_path / "cache/r152.pth.rejected").read_bytes() == wrong
        server.files["file"] = right
        downloaded = load_view(request).weights
        server.files.clear()
        assert load_view(request).weights == downloaded
        assert downloaded.path.read_bytes() == right

        downloaded.path.write_bytes(right[:-9])
        with pytest.raises(InputError, match=r"cut short.*delete it"):
            load_view(request)


def test_one_error_names_every_missing_file_and_what_works_instead(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIVIEW_CAPTION_CACHE", str(tmp_path / "cache"))
    Image.new("RGB", (8, 8)).save(photo := tmp_path / "a.png")
    with serve(monkeypatch) as server:
        monkeypatch.setenv("MULTIVIEW_CAPTION_MIRROR", server.url)
        flags = "--backbones", "r101,r152,x101,pixels", "--out", tmp_path / "features"
        said = run("extract-features", photo, *flags, status=1).stderr.partition("Error")[2]
    assert all(f"put it at {tmp_path}/cache/{name}.pth" in said for name in flags[1].split(",")[:3])
    assert "--backbones r101-lxmert,pixels" in said and "detr-r50,siglip2,pixels" in said
    assert "extract-features" not in said  # a whole command would lack the user's arguments
    assert "dl.fbaipublicfiles.com" in said and "github.com/MILVLG" in said


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_they_run_in_fp32_unless_another_precision_is_asked_for(tmp_path, monkeypatch, device):
    view = Small("r101", tmp_path, monkeypatch).view()
    for by_default, expected in {True: torch.float32, False: torch.bfloat16}.items():
        hardware = Hardware(torch.device(device), torch.bfloat16, default_precision=by_default)
        assert view.precision(hardware) == expected


@torch.inference_mode()
def test_r101_lxmert_computes_what_its_publishers_code_does(tmp_path, monkeypatch):
    """The fixture is from airsplay/py-bottom-up-attention, with layers an eighth as wide."""
    small = Small("r101-lxmert", tmp_path, monkeypatch, depths=(3, 4, 23, 3))
    small.tensors = {
        k: seeded_tensor(k, it.shape) for k, it in small.tensors.items() if k != ANCHORS
    }
    view, photo = small.view(image_size=195), seeded_photo()
    view.prepare(torch.device("cpu"), torch.float32)
    seen = Picture(photo, *photo.shape[:2])
    expected = np.load(Path(__file__).parents[2] / "fixtures/r101-lxmert.npz")
    proposals = view._propose(seen, view._feature_map(seen)).numpy()
    gaps = np.abs(expected["proposals"][:, None] - proposals).max(axis=2).min(axis=1)
    assert (gaps <= 0.5).mean() >= 0.98
    [pooled] = view.pool([seen], [expected["proposals"][:6]])
    for name in ("features", "labels", "scores", "attributes"):
        np.testing.assert_allclose(getattr(pooled, name), expected[name], rtol=1e-3, atol=1e-3)
