"""`extract-features`."""

from pathlib import Path
from typing import Any

import click

from pipelines.commands import options
from pipelines.commands.base import Command, finish


@click.command("extract-features", cls=Command)
@click.argument("images", nargs=-1, type=options.PATH)
@click.option("--out", type=options.PATH, default="features", show_default=True, metavar="STORE")
@click.option(
    "--model", type=options.PATH, metavar="RUN", help="Extract the views that this model reads."
)
@options.views
@options.exclude
@click.option(
    "--overwrite", is_flag=True, help="Replace the features of other photos that have these names."
)
@options.photos
@options.batch_job
@options.device
def main(images: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Run views over IMAGES, and store their regions' features in LMDB shards.

    IMAGES are files, folders or list files, and default to ./images. Running the command again
    continues it, and adds new images and new views.
    """
    from pipelines.jobs.extraction import extract_features

    finish(extract_features(images or "images", out, **settings).skipped)
