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
@options.exclude
@options.training
@options.caption_columns
@options.encoding
@click.option("--split", metavar="NAME", help="The split to score.  [default: test, else val]")
@options.beam
@click.option("--metrics", metavar="A,B", callback=options.comma_separated, help="[default: all]")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Train again, and replace what is in the way. The same photos keep their features.",
)
@options.device
def main(images: tuple[Path, ...], captions: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Extract IMAGES, train, caption and score the test split, and report, all in one folder.

    It prints the scores. Running the command again skips the steps that are done.
    """
    from caption.data import CaptionFiles, default_captions
    from extract.extraction.options import ExtractionOptions
    from pipelines.jobs.chain import Pipeline
    from pipelines.jobs.evaluation import ScoringOptions
    from pipelines.jobs.steps import Steps
    from pipelines.jobs.training import TrainingOptions

    reading = options.take(flags, "split", "encoding", *options.COLUMNS)
    files = CaptionFiles.of(captions or default_captions(), **reading)
    training = TrainingOptions(**options.take(flags, "config", "settings", "init", "glove"))
    metrics, beam = flags.pop("metrics"), flags.pop("beam")
    extraction = ExtractionOptions(**flags)
    hardware, photos = (extraction.device, extraction.precision), images or [Path("images")]
    scoring = ScoringOptions(metrics, photos, flags["exclude"], None, *hardware)
    steps = Steps(files, *hardware, overwrite=extraction.overwrite)
    result = Pipeline(out, steps, extraction, training, scoring, beam).run()
    click.echo(json.dumps(result.scores))
    finish(result.skipped)
