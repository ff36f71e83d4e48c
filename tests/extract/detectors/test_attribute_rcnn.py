import math

import pytest
import torch

pytest.importorskip("detectron2")

from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from extract.detectors.attribute_rcnn import AttributeHead, AttributeRCNN
from extract.detectors.training.recipe import preset_config
from tests.extract.detectors.training.drawings import THIN


def test_attributes_share_the_target_and_regions_without_any_are_free():
    head = AttributeHead(4, classes=2, attributes=3)
    with torch.no_grad():
        head.output.weight.zero_()
        head.output.bias.copy_(torch.tensor([0.5, 0.25, 0.25]).log())
    features, labels = torch.ones(3, 4), torch.tensor([0, 1, 1])
    loss = head.loss(features, labels, torch.tensor([[0, 1], [2, -1], [-1, -1]]))
    assert loss.item() == pytest.approx((1.5 + 2) / 2 * math.log(2))
    nothing = head.loss(features, labels, torch.full((3, 2), -1))
    assert nothing.item() == 0 and nothing.requires_grad


@pytest.mark.parametrize("preset", ["c4", "fpn"])
def test_the_detection_losses_are_detectron2s(preset):
    config = preset_config("r50", preset, THIN, gpus=0)
    torch.manual_seed(0)
    stock, ours = GeneralizedRCNN(config), AttributeRCNN(config, attributes=3)
    ours.load_state_dict(ours.state_dict() | stock.state_dict())
    targets = Instances(
        (64, 96),
        gt_boxes=Boxes(torch.tensor([[5.0, 5, 40, 50], [50, 10, 90, 60]])),
        gt_classes=torch.tensor([1, 4]),
        gt_attributes=torch.tensor([[0], [-1]]),
    )
    batch = [{"image": torch.randint(256, (3, 64, 96)), "instances": targets}]
    losses = []
    for model in (stock, ours):
        torch.manual_seed(1)
        with EventStorage():
            losses.append({name: loss.item() for name, loss in model(batch).items()})
    assert losses[1].pop("loss_attribute") > 0
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
