"""`detector-train`."""

import json
from pathlib import Path
from typing import Any

import click

from extract.detectors.training.options import BACKBONES, PRESETS, TrainingOptions
from extract.views.registry import require_detectron2
from multiview_core.errors import InputError
from pipelines.commands.base import Command, finish
from pipelines.commands.options import pairs
from pipelines.process import console

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_EXISTING = click.Path(exists=True, path_type=Path)


@click.command(cls=Command)
@click.option("--images", type=_FOLDER, required=True, help="The photos, searched recursively.")
@click.option(
    "--annotations",
    type=_EXISTING,
    required=True,
    help="COCO instances JSON, or the folder of Visual Genome's JSON or one of its files.",
)
@click.option(
    "--backbone",
    type=click.Choice(list(BACKBONES)),
    required=True,
    help="A ResNet (r) or a ResNeXt (x), which starts from its ImageNet weights.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write, which is then the view run:DIR.",
)
@click.option(
    "--preset",
    type=click.Choice(PRESETS),
    help="small: light heads on a frozen backbone. fpn: a full pyramid. c4: the paper's layout. "
    "[default: fpn on a GPU, small on a CPU]",
)
@click.option(
    "--val-annotations",
    type=_EXISTING,
    help="What AP is measured on. These photos are never trained on. [default: a held-out 5%]",
)
@click.option("--val-images", type=_FOLDER, help="Their photos. [default: --images]")
@click.option(
    "--leave-out",
    type=_EXISTING,
    multiple=True,
    help="Caption files and split lists whose validation and test images are not to be trained "
    "on. May be repeated.",
)
@click.option(
    "--weights",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The backbone's ImageNet weights, from timm or torchvision. [default: downloaded]",
)
@pairs(
    "--set",
    "assignments",
    "KEY=VALUE",
    click.STRING,
    "A key of detectron2's config, such as SOLVER.MAX_ITER=5000. May be repeated.",
)
@click.option("--device", help="cpu, cuda or cuda:N. [default: the best one present]")
@click.option("--gpus", type=int, default=1, show_default=True, help="How many GPUs to train on.")
@click.option("--overwrite", is_flag=True, help="Start again, replacing the run in --out.")
def main(leave_out: tuple[Path, ...], assignments: dict[str, str], **flags: Any) -> None:
    """Train a Faster R-CNN with an attribute head, and print its AP as JSON.

    Run the same command again to resume. Then extract features with
    `extract-features --backbones run:DIR`.
    """
    require_detectron2("detector-train")
    overrides = {key.upper(): value.strip() for key, value in assignments.items()}
    options = TrainingOptions(leave_out=_evaluation_images(leave_out), overrides=overrides, **flags)

    from extract.detectors.training.run import train_detector
    from extract.images.worker import configure_pillow

    configure_pillow()
    scores, skipped = train_detector(options, _set_up_process)
    click.echo(json.dumps(scores))
    finish(skipped)


def _set_up_process(is_first: bool) -> None:
    """Let only the first GPU's process log and show progress."""
    if is_first:
        console.set_up()
    else:
        console.quieten_libraries()


def _evaluation_images(paths: tuple[Path, ...]) -> frozenset[str]:
    """Return the names and ids of a caption set's validation and test images."""
    if not paths:
        return frozenset()
    from caption.data import CaptionFiles

    captions = CaptionFiles.of(paths).read()
    images = [image for image in captions.images if image.split in ("val", "test")]
    if not images:
        raise InputError(
            "The captions of --leave-out put no image in a val or test split. Give Karpathy's "
            "JSON, or add the split lists with more --leave-out flags."
        )
    return frozenset(str(name) for image in images for name in (image.name, image.id))
