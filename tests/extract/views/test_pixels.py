import numpy as np
import pytest
import torch
from PIL import Image

from caption.models.recurrent.grid import GridEncoder
from extract.views.base import Picture, ViewRequest
from extract.views.recipes import PRIMARY_BOXES, describe_view, rebuild_view
from extract.views.registry import load_view
from multiview_core.errors import InputError
from multiview_core.speed.hardware import Hardware
from multiview_core.weights.search import WeightsSearch
from pipelines.jobs.fetching import fetch_weights

CPU = torch.device("cpu")


def load(weights=None, **settings):
    return load_view(ViewRequest("pixels", WeightsSearch("pixels", weights), CPU, **settings))


def picture(side=64):
    return Picture(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8), 200, 300)


def test_every_pixel_comes_back_from_the_stores_rounding():
    (regions,) = load().find([seen := picture()])
    assert regions.grid == (8, 8) and regions.boxes[9] == pytest.approx([37.5, 25, 75, 50])
    patches = torch.from_numpy(regions.rounded().features).float()[None]
    rebuilt = GridEncoder(192, 4, (8, 8), 8, 0.0)._picture(patches)[0].permute(1, 2, 0)
    assert np.array_equal((rebuilt * 255).round(), seen.pixels)


def test_a_pooled_box_is_its_crop():
    boxes = np.array([[75, 25, 150, 75], [400, 10, 400, 10]], np.float32)
    (regions,) = load().pool([seen := picture()], [boxes])
    expected = np.asarray(Image.fromarray(seen.pixels).crop((16, 8, 32, 24)).reduce(2))
    assert np.abs(regions.features[0] * 255 - expected.ravel()).max() <= 0.51
    assert np.isfinite(regions.features).all()


def test_the_recipe_keeps_the_patch_where_another_view_chose_the_boxes():
    view = load(image_size=48, grid_size=3)
    info = describe_view("pixels", view, PRIMARY_BOXES, Hardware())
    assert rebuild_view(info, None, CPU).width == 3 * 16**2
    info.recipe.architecture["patch"] = 0
    with pytest.raises(InputError, match="recipe of pixels is damaged"):
        rebuild_view(info, None, CPU)


@pytest.mark.parametrize(
    "settings", [{"image_size": 60}, {"image_size": (64, 32)}, {"grid_size": 99}]
)
def test_sizes_that_do_not_divide_are_refused(settings):
    with pytest.raises(InputError, match="multiple of its --grid-size"):
        load(**settings)


def test_it_has_no_weights(tmp_path):
    assert fetch_weights(["pixels"]) == []
    with pytest.raises(InputError, match="has no weights"):
        load(tmp_path)
