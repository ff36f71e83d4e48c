"""A detection set of coloured shapes, and a ResNet-50 so thin that a step takes milliseconds."""

import json

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageDraw
from timm.models.resnet import Bottleneck, ResNet

COLOURS = {"blue": (30, 60, 230), "green": (30, 200, 60), "red": (230, 30, 30)}
SHAPES = {3: "disc", 7: "square"}

THIN = {
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.FPN.NORM": "",
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 3,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 30,
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 50,
    "INPUT.MIN_SIZE_TRAIN": 64,
    "INPUT.MIN_SIZE_TEST": 64,
    "SOLVER.BASE_LR": 0.005,
}


def draw_set(folder, count=8):
    """Writes `images/` and `instances.json`. A shape is a class, and its colour an attribute."""
    random = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for index in range(count):
        image = Image.new("RGB", (128, 80), (120, 120, 120))
        draw = ImageDraw.Draw(image)
        for left in (0, 64):
            side, x, y = (int(n) for n in random.integers([28, left, 0], [44, left + 20, 36]))
            category, colour = int(random.choice(list(SHAPES))), str(random.choice(list(COLOURS)))
            pen = draw.ellipse if SHAPES[category] == "disc" else draw.rectangle
            pen([x, y, x + side - 1, y + side - 1], COLOURS[colour])
            fields = {"category_id": category, "bbox": [x, y, side, side], "attributes": [colour]}
            annotations.append({"id": len(annotations) + 1, "image_id": index, **fields})
        image.save(folder / "images" / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "width": 128, "height": 80})
    categories = [{"id": number, "name": name} for number, name in SHAPES.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))
    return content


def save_thin_resnet(path):
    torch.manual_seed(0)
    resnet = ResNet(Bottleneck, (3, 4, 6, 3), num_classes=2, channels=(2, 4, 8, 16))
    safetensors.torch.save_file(resnet.state_dict(), path)


def train_arguments(folder, out, **settings):
    """For `detector-train` on the set in `folder`. In `settings`, `__` stands for a dot."""
    weights = folder / "resnet.safetensors"
    if not weights.exists():
        save_thin_resnet(weights)
    settings = THIN | {key.replace("__", "."): value for key, value in settings.items()}
    return [
        *("--images", str(folder / "images"), "--annotations", str(folder / "instances.json")),
        *("--backbone", "r50", "--weights", str(weights), "--out", str(out), "--device", "cpu"),
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]
