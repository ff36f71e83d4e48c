"""`make demo`: the bundled model on real photos. It also draws scenes that tests train on."""

import csv
import logging
import random
import shutil
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import click
from PIL import Image, ImageDraw

from multiview_core.errors import InputError
from pipelines.commands.base import Command
from pipelines.models.locating import GENERAL

log = logging.getLogger("pipelines.commands.demo")

PHOTOS = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "motorcycle_left.png")
"""These photos come with scikit-image."""
COLOURS = {"red": "#d62728", "green": "#2ca02c", "blue": "#1f4fd6", "yellow": "#f2c811"}
SHAPES = ("circle", "square", "triangle")
GROUNDS = {"white": "#f5f5f5", "black": "#151515"}
SIDE = 128


def draw_scenes(folder: Path, count: int, seed: int = 0) -> dict[str, str]:
    """Draw `count` scenes of one shape each, and give their captions by file name."""
    folder.mkdir(parents=True, exist_ok=True)
    generator, captions = random.Random(seed), {}
    kinds = list(product(COLOURS, SHAPES, GROUNDS))
    generator.shuffle(kinds)
    for number in range(count):
        colour, shape, ground = kinds[number % len(kinds)]
        radius = generator.randint(30, 48)
        centre = tuple(generator.randint(radius, SIDE - radius) for _ in range(2))
        image = Image.new("RGB", (SIDE, SIDE), GROUNDS[ground])
        sides = {"circle": 64, "square": 4, "triangle": 3}[shape]
        ImageDraw.Draw(image).regular_polygon((*centre, radius), sides, fill=COLOURS[colour])  # type: ignore[arg-type]
        name = f"scene-{number:03d}.png"
        image.save(folder / name)
        captions[name] = f"a {colour} {shape} on a {ground} background"
    return captions


def write_captions(path: Path, captions: dict[str, str]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "caption"), *captions.items()])


def caption_photos(folder: Path) -> None:
    from pipelines import load_model

    if not ((spec := find_spec("skimage")) and spec.origin):
        raise InputError("The demo's photos come with scikit-image: `pip install scikit-image`.")
    folder.mkdir(parents=True, exist_ok=True)
    paths = [shutil.copy(Path(spec.origin).parent / "data" / name, folder) for name in PHOTOS]
    for path, caption in zip(paths, load_model(GENERAL).caption(paths), strict=True):
        click.echo(f"{path}: {caption.text}")
    log.info("For your own photos: caption-images FOLDER")


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path), default="demo")
def main(folder: Path) -> None:
    """Copy a few photos into FOLDER, and caption them with the bundled model."""
    caption_photos(folder / "photos")


if __name__ == "__main__":
    main()
