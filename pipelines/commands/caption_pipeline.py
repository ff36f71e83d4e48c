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
@click.option("--overwrite", is_flag=True, help="Train again. Features are kept.")
@options.device
def main(images: tuple[Path, ...], captions: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Extract IMAGES, train, caption and score the test split, and report, all in one folder.

    It prints the scores. Running the command again skips the steps that are done.
    """
    from caption.data import default_captions
    from pipelines.jobs.chain import run_pipeline

    result = run_pipeline(
        images or [Path("images")],
        captions or [default_captions()],
        out,
        training=options.take(flags, "config", "settings", "init", "glove"),
        columns=options.take(flags, *options.COLUMNS),
        hardware=options.take(flags, "device", "precision"),
        **options.take(flags, "split", "beam", "metrics", "overwrite"),
        extraction=flags,
    )
    click.echo(json.dumps(result.scores))
    finish(result.skipped)
