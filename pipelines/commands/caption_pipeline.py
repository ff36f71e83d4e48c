"""`caption-pipeline`."""

import json
from pathlib import Path
from typing import Any

import click

from pipelines.commands import options
from pipelines.commands.base import Command, finish


@click.command("caption-pipeline", cls=Command)
@click.argument("images", nargs=-1, type=options.PATH)
@options.captions
@click.option("--out", type=options.PATH, required=True, metavar="DIR")
@options.views
@options.photos
@options.training
@options.caption_columns
@click.option("--split", metavar="NAME", help="The split to score.  [default: test, else val]")
@options.beam
@click.option("--metrics", metavar="A,B", callback=options.comma_separated, help="[default: all]")
@click.option(
    "--overwrite", is_flag=True, help="Train again, and replace any output. Features are kept."
)
@options.device
def main(images: tuple[Path, ...], captions: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Extract IMAGES, train, caption and score the test split, and report, all in one folder.

    It prints the scores. Running the command again skips the steps that are done.
    """
    from caption.data import CaptionFiles, default_captions
    from pipelines.jobs.chain import Pipeline
    from pipelines.jobs.evaluation import ScoringOptions
    from pipelines.jobs.steps import Steps
    from pipelines.jobs.training import TrainingOptions

    reading = options.take(flags, "split", *options.COLUMNS)
    files = CaptionFiles.of(captions or default_captions(), **reading)
    hardware = options.take(flags, "device", "precision")
    photos, exclude = images or [Path("images")], flags.get("exclude", ())
    result = Pipeline(
        out,
        Steps(files, overwrite=flags.pop("overwrite"), **hardware),
        training=TrainingOptions(**options.take(flags, "config", "settings", "init", "glove")),
        scoring=ScoringOptions(flags.pop("metrics"), photos, exclude, **hardware),
        beam=flags.pop("beam"),
        extraction=flags,
    ).run()
    click.echo(json.dumps(result.scores))
    finish(result.skipped)
