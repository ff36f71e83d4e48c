"""`caption-train`."""

from typing import Any

import click

from pipelines.commands import options
from pipelines.commands.base import Command


@click.command("caption-train", cls=Command)
@click.option(
    "--features", type=options.PATH, default="features", show_default=True, metavar="STORE"
)
@options.captions
@click.option("--out", type=options.PATH, default="run", show_default=True, metavar="RUN")
@options.training
@options.caption_columns
@click.option("--overwrite", is_flag=True, help="Start again, replacing the run in --out.")
@options.device
def main(**arguments: Any) -> None:
    """Train a captioner from a feature store, and keep its best model by validation CIDEr.

    Running the command again resumes it.
    """
    from pipelines.training import train

    train(**arguments)
