"""`make demo`: both stages, on scenes that it draws, in about a minute."""

import csv
import logging
import random
from itertools import product
from pathlib import Path

import click
from PIL import Image, ImageDraw

from pipelines.commands.base import Command

log = logging.getLogger("pipelines.demo")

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


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path), default="demo")
def main(folder: Path) -> None:
    """Extract features, train a tiny model and caption new scenes, all in FOLDER."""
    from pipelines import extract_features, load_model, train

    log.info("This demo trains a tiny model on scenes that it draws, so it knows only shapes.")
    captions = draw_scenes(folder / "images", 192)
    write_captions(folder / "captions.csv", captions)
    views = {"r18": 96, "dinov2-s": 84}
    extract_features(
        folder / "images", folder / "features", backbones=list(views), image_sizes=views
    )
    train(
        folder / "features",
        folder / "captions.csv",
        folder / "run",
        config="tiny",
        settings={"epochs": 20},
        overwrite=True,
    )
    unseen = draw_scenes(folder / "unseen", 8, seed=1)
    paths = [folder / "unseen" / name for name in unseen]
    click.echo("\nCaptions for new scenes, from a tiny model trained on drawn ones:")
    for path, caption in zip(paths, load_model(folder / "run").caption(paths), strict=True):
        click.echo(f"{path}: {caption.text}    (drawn: {unseen[path.name]})")


if __name__ == "__main__":
    main()
