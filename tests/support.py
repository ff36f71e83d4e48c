"""Small stores, models and commands that tests of several packages share."""

import importlib
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter

SUBJECTS = ("dog", "cat", "horse", "bird")
PLACES = ("beach", "street", "field")


def run(command, *arguments, status=0):
    """Run a command in this process, and check its exit status unless that is None."""
    module = importlib.import_module(f"pipelines.commands.{command.replace('-', '_')}")
    result = CliRunner().invoke(module.main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def start(command, *arguments):
    """Start a command in a process of its own."""
    program = f"from pipelines.commands.{command.replace('-', '_')} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


def wait_until(condition, process):
    while not condition():
        if process.poll() is not None:
            pytest.fail(f"the process ended too early: {process.stderr.read()}")
        time.sleep(0.005)


def sets(**settings):
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def lines(source):
    text = source if isinstance(source, str) else source.read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def toy_data(folder, count=48, mode="umv", widths=None, subjects=SUBJECTS):
    """A store whose first view shows a subject and whose last shows a place, with its captions.

    The last sixth of the images is for validation.
    """
    widths = widths or {"a": 12, "b": 8}
    generator = np.random.default_rng(0)
    store = FeatureStore.create(folder / "features", mode, next(iter(widths)))
    for name, width in widths.items():
        store.add_view(ViewInfo(name, Recipe(imported=True, width=width)))
    rows = []
    with StoreWriter(store) as writer:
        for number in range(count):
            key, subject, place = f"{number:03d}.jpg", number % len(subjects), number % len(PLACES)
            records, boxes = {}, None
            for index, (name, width) in enumerate(widths.items()):
                if boxes is None or mode == "umv":
                    corners = generator.uniform(0, 50, (generator.integers(2, 6), 2))
                    boxes = np.hstack([corners, corners + 40]).astype(np.float32)
                features = generator.normal(0, 0.1, (len(boxes), width))
                features[:, subject] += index == 0
                features[:, -1 - place] += index == len(widths) - 1
                records[name] = Record(key, Regions(features, boxes), (100, 100))
            writer.add(records)
            caption = f"a {subjects[subject]} on the {PLACES[place]}"
            split = "val" if number >= count * 5 // 6 else "train"
            rows.append({"image": key, "caption": caption, "split": split})
    (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {row["image"]: row["caption"] for row in rows}


def grid_data(folder, count=48):
    """Photos of a coloured square by day or by night, their captions, and a store of pixels."""
    generator, rows = np.random.default_rng(0), []
    (folder / "images").mkdir()
    for number in range(count):
        colour, day, left = number % 3, number // 3 % 2, generator.integers(24)
        pixels = generator.integers(0, 40, (32, 48, 3), np.uint8) + 180 * day
        pixels[:20, left : left + 24] = 255 * np.eye(3)[colour]
        Image.fromarray(pixels).save(folder / "images" / (key := f"{number:03d}.png"))
        caption = f"a {('red', 'green', 'blue')[colour]} square by {('night', 'day')[day]}"
        split = "val" if number >= count * 3 // 4 else "train"
        rows.append({"image": key, "caption": caption, "split": split})
    (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sizes = "--image-size", "pixels=32", "--grid-size", "pixels=4"
    run(
        "extract-features",
        folder / "images",
        "--out",
        folder / "features",
        "--backbones",
        "pixels",
        *sizes,
    )
    return {row["image"]: row["caption"] for row in rows}


def random_resnet(path, seed, architecture="resnet18"):
    """A checkpoint with seeded weights, so that a view such as `r18` runs with no download."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    save_file(timm.create_model(architecture, zero_init_last=False).state_dict(), path)
    return path
