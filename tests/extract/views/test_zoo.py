"""Small random models in the zoo's layouts. detectron2's own inference is the oracle."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

pytest.importorskip("detectron2")

from detectron2.config import get_cfg
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import build_model
from detectron2.structures import Boxes, pairwise_iou
from torchvision.ops import roi_align

from extract.detectors.config import zoo_configs
from extract.views import zoo
from extract.views.base import BoxRule, Picture, ViewRequest
from extract.views.registry import load_view
from multiview_core.errors import InputError
from multiview_core.weights.search import WEIGHTS_VARIABLE, WeightsSearch

LAYOUTS = {
    "c4": "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
    "dc5": "COCO-Detection/faster_rcnn_R_50_DC5_1x.yaml",
    "fpn": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "mask": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "retinanet": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
}
SMALL = {
    "INPUT": {"MIN_SIZE_TEST": 150, "MAX_SIZE_TEST": 250},
    "MODEL": {
        "PIXEL_STD": [57.0, 58.0, 59.0],
        "RESNETS": {"STEM_OUT_CHANNELS": 8, "RES2_OUT_CHANNELS": 8, "WIDTH_PER_GROUP": 4},
        "FPN": {"OUT_CHANNELS": 16},
        "RPN": {"POST_NMS_TOPK_TEST": 150},
        "ROI_BOX_HEAD": {"FC_DIM": 24},
        "ROI_MASK_HEAD": {"CONV_DIM": 4},
        "RETINANET": {"SCORE_THRESH_TEST": 0.0, "NMS_THRESH_TEST": 0.3},
    },
}
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)).resize(
    (333, 241), Image.Resampling.BICUBIC
)


def save_detector(folder, layout):
    """Writes a user's config, and weights in the zoo's format. Returns the stock model."""
    path = folder / "config.yaml"
    path.write_text(
        yaml.safe_dump(
            {"_BASE_": str(zoo_configs()[LAYOUTS[layout].removesuffix(".yaml")]), **SMALL}
        )
    )
    config = get_cfg()
    config.merge_from_file(str(path))
    config.MODEL.DEVICE = "cpu"
    torch.manual_seed(0)
    model = build_model(config).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith("conv3.norm.weight"):
            tensor.fill_(0.2)
        elif name.endswith("weight") and name.startswith("head.") and "bbox" not in name:
            tensor.normal_(std=0.1)
        elif name.endswith("cls_score.weight"):
            tensor.normal_(std=0.3)
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    arrays["proposal_generator.anchor_generator.cell_anchors.0"] = np.zeros((3, 4), np.float32)
    (folder / "model.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "test"}, 2))
    return model


def load(name, weights=None, recorded=None, **fields):
    search = WeightsSearch(name, weights, recorded)
    return load_view(ViewRequest(name, search, torch.device("cpu"), **fields))


def load_saved(folder, **fields):
    return load(f"d2:{folder / 'config.yaml'}", folder / "model.pkl", **fields)


def picture(view, image=IMAGE):
    pixels = view.resize.apply(image, view.resize.target(*image.size))
    return Picture(pixels, image.height, image.width)


@torch.inference_mode()
def find(view, image=IMAGE):
    return view.find([picture(view, image)])[0]


@torch.inference_mode()
def run_stock(model, *modules):
    """The detections, each module's (inputs, output), and the scale of boxes."""
    seen = {}
    for module in modules:
        module.register_forward_hook(lambda module, *values: seen.update({module: values}))
    bgr = np.asarray(IMAGE)[:, :, ::-1]
    bgr = ResizeShortestEdge(150, 250).get_transform(bgr).apply_image(bgr)
    inputs = {"image": torch.tensor(bgr).permute(2, 0, 1), "height": 241, "width": 333}
    scale = torch.tensor([bgr.shape[1] / 333, bgr.shape[0] / 241] * 2)
    return model([inputs])[0]["instances"], *(seen[module] for module in modules), scale


@pytest.fixture(scope="module", params=LAYOUTS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, save_detector(folder, request.param)


@pytest.fixture(scope="module")
def fpn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fpn")
    save_detector(folder, "fpn")
    return folder


@pytest.mark.parametrize("layout", ["c4", "dc5", "fpn", "mask"])
def test_regions_are_detectron2s_proposals_with_what_its_classifier_reads(tmp_path, layout):
    model = save_detector(tmp_path, layout)
    _, rpn, head, scale = run_stock(model, model.proposal_generator, model.roi_heads.box_predictor)
    proposals = rpn[1][0][0].proposal_boxes.tensor / scale
    (features,), (logits, _) = head

    view = load_saved(tmp_path)
    regions = find(view)

    distances, rows = (torch.tensor(regions.boxes)[:, None] - proposals).abs().amax(2).min(1)
    assert distances.max() < 1e-2
    assert len(set(rows.tolist())) == len(regions) >= 10
    assert regions.features.shape[1] == view.width
    np.testing.assert_allclose(regions.features, features[rows], rtol=1e-3, atol=1e-4)
    probabilities = logits.softmax(1)[:, :-1]
    np.testing.assert_allclose(regions.scores, probabilities[rows, regions.labels], rtol=1e-3)
    assert regions.scores[0] == pytest.approx(float(probabilities.max()), rel=1e-3)
    assert list(view.class_names[:2]) == ["person", "bicycle"]


def test_retinanet_finds_detectron2s_best_detections_and_pools_the_pyramid(tmp_path):
    model = save_detector(tmp_path, "retinanet")
    stock, (_, pyramid), scale = run_stock(model, model.backbone)
    view = load_saved(tmp_path)
    regions = find(view)

    assert pairwise_iou(Boxes(torch.tensor(regions.boxes)), stock.pred_boxes)[0, 0] > 0.999
    assert regions.scores[0] == pytest.approx(float(stock.scores[0]), rel=1e-3)
    assert regions.labels[0] == stock.pred_classes[0]

    boxes = np.array([[20, 30, 90, 80], [-20, -20, 420, 360]], np.float32)
    with torch.inference_mode():
        pooled = view.pool([picture(view)], [boxes])[0]
    for box, feature, level in zip(torch.tensor(boxes), pooled.features, (3, 4), strict=True):
        cells = roi_align(pyramid[f"p{level}"], [box[None] * scale], 7, 2**-level, 0, aligned=True)
        np.testing.assert_allclose(feature, cells.mean((0, 2, 3)), rtol=1e-3, atol=1e-4)


def test_pooling_the_found_boxes_gives_their_features_without_detecting(saved):
    view = load_saved(saved[0], box_rule=BoxRule(15, 15))
    found = find(view)
    view.model.proposal_generator = view.model.head = None
    odd = np.array([[5, 5, 5, 5], [0, 0, 333, 241]], np.float32)
    boxes = np.concatenate([found.boxes, odd])
    with torch.inference_mode():
        pooled = view.pool([picture(view)], [boxes])[0]
    assert len(found) == 15
    assert (np.diff(found.scores) <= 0).all()
    assert (found.boxes >= 0).all() and (found.boxes <= [333, 241, 333, 241]).all()
    np.testing.assert_array_equal(pooled.boxes, boxes)
    np.testing.assert_allclose(pooled.features[:15], found.features, rtol=1e-4, atol=1e-5)
    assert np.isfinite(pooled.features).all()


def test_blank_images_slivers_and_bf16_give_regions(saved):
    view = load_saved(saved[0])
    for size in ((1, 1), (1, 3000)):
        assert np.isfinite(find(view, Image.new("RGB", size)).features).all()
    with torch.autocast("cpu", torch.bfloat16):
        regions = find(view)
    assert regions.features.dtype == regions.boxes.dtype == regions.scores.dtype == np.float32


def test_the_fast_copy_changes_only_the_rounding(saved):
    stock, exact, low = (load_saved(saved[0]) for _ in range(3))
    exact.prepare(torch.device("cpu"), torch.float32)
    assert low.prepare(torch.device("cpu"), torch.bfloat16) == torch.bfloat16
    expected, found = find(stock), find(exact)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
    np.testing.assert_allclose(found.features, expected.features, rtol=1e-3, atol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert np.isfinite(find(low).features).all()


def test_deformable_layers_run_in_a_bf16_job(tmp_path, monkeypatch):
    monkeypatch.setitem(SMALL["MODEL"]["RESNETS"], "DEFORM_ON_PER_STAGE", [False] * 3 + [True])
    monkeypatch.setitem(SMALL["MODEL"]["RESNETS"], "WIDTH_PER_GROUP", 10)
    save_detector(tmp_path, "fpn")
    view = load_saved(tmp_path)
    assert view.prepare(torch.device("cpu"), torch.bfloat16) == torch.bfloat16
    with torch.autocast("cpu", torch.bfloat16):
        assert np.isfinite(find(view).features).all()


def test_a_recipe_rebuilds_the_view_after_its_files_have_moved(saved, tmp_path, monkeypatch):
    first = shutil.copytree(saved[0], tmp_path / "first")
    view = load_saved(first, image_size=120)
    text = json.dumps(view.architecture)
    assert not any(word in text for word in (str(tmp_path), "DEVICE", "MODEL.WEIGHTS", "SOLVER"))
    first.rename(tmp_path / "second")
    name = f"d2:{first / 'config.yaml'}"
    fields = {"recorded": view.weights, "architecture": json.loads(text), "image_size": 120}
    with pytest.raises(InputError, match=r"no longer at .*--weights"):
        load(name, **fields)

    monkeypatch.setenv(WEIGHTS_VARIABLE, str(tmp_path / "second"))
    again = load(name, **fields)
    assert (again.architecture, again.resize) == (view.architecture, view.resize)
    assert (again.resize.size, again.resize.long_side) == (120, 200)
    np.testing.assert_array_equal(find(again).features, find(view).features)


def test_weights_of_another_layout_are_refused(fpn, tmp_path):
    save_detector(tmp_path, "c4")
    with pytest.raises(InputError, match="does not hold the tensors"):
        load(f"d2:{fpn / 'config.yaml'}", tmp_path / "model.pkl")


def test_a_configs_weights_are_used_only_if_they_are_a_file(fpn):
    with pytest.raises(InputError, match=r"ImageNetPretrained.*--weights"):
        load(f"d2:{fpn / 'config.yaml'}")
    (fpn / "own.yaml").write_text("_BASE_: config.yaml\nMODEL: {WEIGHTS: model.pkl}")
    assert load(f"d2:{fpn / 'own.yaml'}").weights.path == fpn / "model.pkl"


@pytest.mark.parametrize(
    ("name", "rank", "ending"),
    [
        ("r101-coco", 45, "faster_rcnn_R_101_FPN_3x/137851257/model_final_f6e8b1.pkl"),
        ("x101-coco", 50, "faster_rcnn_X_101_32x8d_FPN_3x/139173657/model_final_68b088.pkl"),
        ("d2:faster_rcnn_R_50_FPN_3x", 40, "R_50_FPN_3x/137849458/model_final_280758.pkl"),
    ],
)
def test_zoo_names_ask_for_the_zoos_weights(fpn, monkeypatch, name, rank, ending):
    asked, small = [], zoo.read_config(fpn / "config.yaml")
    monkeypatch.setattr(
        zoo, "download", lambda url, *_, **__: asked.append(url) or fpn / "model.pkl"
    )
    monkeypatch.setattr(zoo, "read_config", lambda path: asked.append(path.stem) or small)
    assert load(name).rank == rank
    assert asked[1].endswith(ending) and f"/{asked[0]}/" in asked[1]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("COCO-Detection/faster_rcnn_R_50_FPN_2x", "Did you mean d2:COCO-Detection/faster"),
        ("mask_rcnn_R_50_FPN_1x", "several configs"),
        ("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", "CascadeROIHeads"),
        ("COCO-Detection/rpn_R_50_C4_1x", "ProposalNetwork"),
        ("COCO-Detection/fast_rcnn_R_50_FPN_1x", "PrecomputedProposals"),
        ("Base-RCNN-FPN", "no weights"),
        ("lazy.py", "never run"),
    ],
)
def test_configs_that_make_no_view_are_refused_before_any_download(monkeypatch, argument, message):
    monkeypatch.delattr(zoo, "download")
    with pytest.raises(InputError, match=message):
        load(f"d2:{argument}")
