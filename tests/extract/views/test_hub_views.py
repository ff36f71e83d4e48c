"""The hub views on their real weights, against their libraries' own loaders."""

import json

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

from extract.extraction.extractor import Extractor, Task
from extract.images.decode import decode_file
from extract.images.listing import list_images
from extract.views.base import BoxRule, Picture, ViewRequest
from extract.views.feature_map import pool_boxes
from extract.views.recipes import describe_view, rebuild_view
from extract.views.registry import load_view
from multiview_core.errors import InputError
from multiview_core.speed.hardware import Hardware
from multiview_core.speed.onednn import has_int8
from multiview_core.weights.search import WeightsSearch
from pipelines.commands.demo import draw_scenes
from tests.extract.views.towers import save_towers
from tests.support import random_resnet

CPU = torch.device("cpu")


def load(name, weights=None, **settings):
    try:
        return load_view(ViewRequest(name, WeightsSearch(name, weights), CPU, **settings))
    except InputError as error:
        if "Cannot download" in str(error):
            pytest.skip(f"needs the weights of {name} from the Hugging Face hub")
        raise


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return [Image.open(folder / name).resize((300, 200)) for name in draw_scenes(folder, 2)]


def pictures(view, images):
    resize = view.resize
    return [Picture(resize.apply(it, resize.target(*it.size)), *it.size[::-1]) for it in images]


def prepare(view):
    plain = view.model
    view.prepare(CPU, torch.float32)
    assert view.model is not plain


def assert_near(ours, expected, tolerance=1e-4):
    assert np.linalg.norm(ours - np.asarray(expected)) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(("name", "model"), [("r18", "resnet18"), ("r50", "resnet50")])
@torch.inference_mode()
def test_resnets_equal_timms(images, name, model):
    view = load(name)
    prepare(view)
    (regions,) = view.find(pictures(view, images[:1]))
    stock = timm.create_model(f"{model}.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(stock) | {"crop_pct": 1.0, "crop_mode": "squash"}
    expected = stock.forward_features(timm.data.create_transform(**config)(images[0])[None])
    assert_near(regions.features, expected[0].flatten(1).T)
    assert regions.grid == (7, 7)
    assert regions.boxes[8] == pytest.approx([300 / 7, 200 / 7, 600 / 7, 400 / 7])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"),
    [("dinov2-s", "small"), ("dinov2-b", "base"), ("hf:facebook/dinov2-small", "small")],
)
@torch.inference_mode()
def test_dinov2_equals_transformers(images, name, size):
    view = load(name)
    prepare(view)
    seen = pictures(view, images[:1])
    (regions,) = view.find(seen)
    stock = transformers.AutoModel.from_pretrained(f"facebook/dinov2-{size}")
    processor = transformers.AutoImageProcessor.from_pretrained(f"facebook/dinov2-{size}")
    inputs = processor(seen[0].pixels.copy(), do_resize=False, return_tensors="pt")
    tokens = stock(**inputs).last_hidden_state[0]
    assert_near(regions.summary, tokens[0])
    assert_near(regions.features, tokens[1:].view(8, 2, 8, 2, -1).mean((1, 3)).flatten(0, 1))
    assert_near(view.pool(seen, [regions.boxes])[0].features, regions.features)


@torch.inference_mode()
def test_siglip2_equals_transformers(images):
    view = load("siglip2")
    prepare(view)
    (regions,) = view.find(pictures(view, images[:1]))
    repository = "google/siglip2-base-patch16-224"
    stock = transformers.AutoModel.from_pretrained(repository).vision_model
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    expected = stock(**processor(images[0], return_tensors="pt"))
    cells = expected.last_hidden_state[0].view(7, 2, 7, 2, 768).mean((1, 3)).flatten(0, 1)
    assert_near(regions.features, cells, 0.02)  # the processor resizes with torchvision, not Pillow
    assert_near(regions.summary, expected.pooler_output[0], 0.02)


def test_a_config_without_architectures_is_its_types_base_model(tmp_path):
    save_towers(tmp_path, "Siglip")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["architectures"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load(f"hf:{tmp_path}", image_size=64).width == 16


@pytest.mark.parametrize("name", ["detr-r50", "hf:facebook/detr-resnet-50"])
@torch.inference_mode()
def test_detr_equals_transformers(shared, name):
    view = load(name, image_size=256, box_rule=BoxRule(1, 100))
    image = Image.open(shared / "detectors/photo.png").convert("RGB")
    seen = pictures(view, [image])
    prepare(view)
    (regions,) = view.find(seen)
    stock = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")
    output = stock(**processor(seen[0].pixels.copy(), do_resize=False, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(output, 0.2, [image.size[::-1]])
    order = expected["scores"].argsort(descending=True)
    assert regions.scores == pytest.approx(expected["scores"][order].numpy(), abs=1e-3)
    clipped = expected["boxes"][order].numpy().clip(0, image.size * 2)
    assert regions.boxes == pytest.approx(clipped, abs=0.5)
    names = [stock.config.id2label[label] for label in expected["labels"][order].tolist()]
    assert [view.class_names[label] for label in regions.labels] == names


@torch.inference_mode()
def test_detr_ignores_batch_mates_pools_what_it_found_and_is_rebuilt_from_its_recipe(images):
    view = load("detr-r50", image_size=96, box_rule=BoxRule(5, 7))
    seen = pictures(view, [*images, Image.new("RGB", (300, 200))])
    info = describe_view("detr-r50", view, view.region_rule, Hardware())
    rebuilt = rebuild_view(info, None, CPU)
    for picture, together in zip(seen, view.find(seen), strict=True):
        (alone,) = rebuilt.find([picture])
        assert 5 <= len(alone) <= 7 and (np.diff(alone.scores) <= 0).all()
        assert_near(together.features, alone.features, 1e-3)
        assert_near(view.pool([picture], [alone.boxes])[0].features, alone.features)


@pytest.mark.parametrize(
    ("name", "size", "dtype", "least"),
    [
        ("dinov2-s", 112, torch.bfloat16, 0.99),
        ("r50", 224, torch.bfloat16, 0.99),
        ("detr-r50", (224, 224), torch.float32, 0.99999),
        ("detr-r50", (224, 224), torch.bfloat16, 0.99),
        ("detr-r50", (224, 224), torch.int8, 0.99),
    ],
)
def test_each_region_stays_close_to_stock_fp32(shared, name, size, dtype, least):
    if dtype == torch.int8 and not has_int8():
        pytest.skip("needs VNNI")
    view, work, expected = load(name, image_size=size), [], []
    for image in list_images([shared / "data/coco/images"])[:2]:
        photo = decode_file(image.path, [view.resize])
        with torch.inference_mode():
            expected += view.find([Picture(photo.pixels[view.resize], photo.height, photo.width)])
        work.append((Task(image, [name], expected[-1].boxes if view.rank else None), photo))
    extractor = Extractor({name: view}, {}, Hardware(CPU, dtype))
    assert extractor.dtypes == {name: dtype}
    found = [records[name].regions.features for records in extractor.run_decoded(work)]
    for ours, stock in zip(found, expected, strict=True):
        pair = torch.tensor(ours).float(), torch.tensor(stock.features)
        assert torch.cosine_similarity(*pair).min() > least
    if dtype == torch.int8:
        [alone] = extractor.run_decoded(work[1:])
        assert np.array_equal(alone[name].regions.features, found[1])


@pytest.mark.parametrize(
    ("model", "size", "grid"),
    [("test_vit.r160_in1k", 96, (3, 3)), ("test_efficientnet.r160_in1k", (128, 64), (2, 4))],
)
@torch.inference_mode()
def test_other_timm_families_at_other_sizes(tmp_path, images, model, size, grid):
    torch.save(timm.create_model(model, num_classes=3).state_dict(), tmp_path / "tuned.pth")
    view = load(f"timm:{model}", tmp_path / "tuned.pth", image_size=size)
    (regions,) = view.find(pictures(view, images[:1]))
    assert regions.grid == grid and regions.features.shape[1] == view.width


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
@torch.inference_mode()
def test_an_image_tower_gives_its_patches_and_its_pooled_vector(tmp_path, images, family):
    stock = save_towers(tmp_path, family)
    view = load(f"hf:{tmp_path}", image_size=64)
    seen = pictures(view, images[:1])
    inputs = torch.tensor(seen[0].pixels).permute(2, 0, 1)[None] / 127.5 - 1
    expected = stock.vision_model(pixel_values=inputs)
    info = describe_view(f"hf:{tmp_path}", view, view.region_rule, Hardware())
    prepare(view)
    for built in (view, rebuild_view(info, None, CPU)):
        (regions,) = built.find(seen)
        assert regions.grid == (2, 2)
        assert_near(regions.features, expected.last_hidden_state[0, -4:])
        assert_near(regions.summary, expected.pooler_output[0])
    larger = load(f"hf:{tmp_path}", image_size=96)
    assert larger.find(pictures(larger, images[:1]))[0].grid == (3, 3)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
@torch.inference_mode()
def test_a_text_tower_gives_vectors_in_the_space_of_the_summaries(tmp_path, family):
    stock = save_towers(tmp_path, family, projection_dim=8)
    tokens = torch.zeros(2, stock.config.text_config.max_position_embeddings, dtype=torch.long)
    tokens[:, :4] = torch.tensor([[3, 4, 7, 2], [6, 8, 2, 0]])
    tower = load(f"hf:{tmp_path}", image_size=64).text_tower(Hardware())
    found = torch.from_numpy(tower(["A red circle", "Blue square"]))
    shared = getattr(stock, "visual_projection", torch.nn.Identity())(found)
    assert_near(shared.numpy(), stock.get_text_features(tokens).pooler_output)


@pytest.mark.parametrize("name", ["r50", "dinov2-s", "detr-r50"])
def test_another_models_weights_are_refused(tmp_path, name):
    with pytest.raises(InputError, match=f"does not hold the tensors of {name}"):
        load(name, random_resnet(tmp_path / "r18.safetensors", 0))


def test_pooling_by_hand():
    maps = torch.arange(4.0).view(1, 1, 2, 2)
    boxes = np.array([[0, 0, 10, 5], [0, 0, 20, 10], [15, 7.5, 15, 7.5], [-9, -9, 99, 5]], "f4")
    (regions,) = pool_boxes(maps, torch.zeros(1, 1), [Picture(np.empty(0), 10, 20)], [boxes])
    assert regions.features[:, 0] == pytest.approx([0, 1.5, 3, 0.5], abs=1e-2)
    assert np.array_equal(regions.boxes, boxes)


@torch.inference_mode()
def test_vgg16_is_torchvisions_network_on_a_checkpoint_of_its_layout(images, tmp_path):
    torch.manual_seed(0)
    with torch.device("meta"):
        shapes = torchvision.models.vgg16().state_dict()
    # The classifier's hundred million values are one stored zero.
    tensors = {name: torch.zeros(()).expand(like.shape) for name, like in shapes.items()}
    stock = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    for name, tensor in stock.state_dict().items():
        tensors[f"features.{name}"] = tensor.mul_(2.5)
    torch.save(tensors, tmp_path / "vgg16.pth")
    view = load("vgg16", tmp_path / "vgg16.pth", image_size=96)
    (regions,) = view.find(seen := pictures(view, images[:1]))
    assert_near(regions.features, stock(view.inputs(seen))[0].flatten(1).T)
    assert (regions.grid, view.width) == ((3, 3), 512)
