import pytest
import timm
import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet

pytest.importorskip("detectron2")

from extract.detectors.attribute_rcnn import AttributeRCNN
from extract.detectors.training.imagenet import load_imagenet
from extract.detectors.training.options import BACKBONES
from extract.detectors.training.recipe import preset_config
from multiview_core.errors import InputError
from tests.extract.detectors.training.drawings import THIN, save_thin_resnet

THIN_X50 = {"MODEL.RESNETS.NUM_GROUPS": 2, "MODEL.RESNETS.RES2_OUT_CHANNELS": 32}


@pytest.mark.parametrize(
    ("backbone", "preset", "overrides"),
    [("r18", "small", {}), ("x50", "fpn", THIN_X50), ("x50", "c4", THIN_X50)],
)
@torch.no_grad()
def test_the_backbone_computes_what_timm_does_from_the_same_photo(
    tmp_path, backbone, preset, overrides
):
    torch.manual_seed(0)
    if backbone == "r18":
        theirs = ResNet(BasicBlock, (2, 2, 2, 2), zero_init_last=False)
    else:
        shape = {"cardinality": 2, "base_width": 32, "channels": (8, 16, 32, 64)}
        theirs = ResNet(Bottleneck, (3, 4, 6, 3), zero_init_last=False, **shape)
    theirs(torch.randn(4, 3, 64, 64))  # moves the batch norms' statistics off their defaults
    torch.save(theirs.eval().state_dict(), tmp_path / "resnet.pth")
    model = AttributeRCNN(preset_config(backbone, preset, overrides, gpus=0))
    load_imagenet(model, tmp_path / "resnet.pth")

    rgb = torch.randint(256, (3, 64, 96), dtype=torch.uint8)
    published = timm.get_pretrained_cfg(BACKBONES[backbone].repository.removeprefix("timm/"))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (published.mean, published.std))
    expected = theirs.forward_features(((rgb / 255 - mean) / std)[None])
    pixels = model.preprocess_image([{"image": rgb}]).tensor
    if preset == "c4":
        actual = model.roi_heads.res5(model.backbone(pixels)["res4"])
    else:
        actual = model.backbone.bottom_up(pixels)["res5"]
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_has_the_shapes_of_its_published_weights(backbone):
    name = BACKBONES[backbone].repository.removeprefix("timm/")
    with torch.device("meta"):
        theirs = timm.create_model(name, num_classes=0)
        ours = AttributeRCNN(preset_config(backbone, "fpn", {}, gpus=0)).backbone.bottom_up
    shapes = [
        sorted(tensor.shape for tensor in model.state_dict().values() if tensor.ndim)
        for model in (ours, theirs)
    ]
    assert shapes[0] == shapes[1]


def test_another_backbones_weights_are_refused(tmp_path):
    save_thin_resnet(tmp_path / "r50.safetensors")
    model = AttributeRCNN(preset_config("r101", "small", THIN, gpus=0))
    with pytest.raises(InputError, match=r"missing.*as timm or torchvision saves it"):
        load_imagenet(model, tmp_path / "r50.safetensors")
