"""`caption-train`."""

import logging
import os
from contextlib import nullcontext
from typing import Any

import click

from multiview_core.jobs import progress
from pipelines.commands import options
from pipelines.commands.base import Command
from pipelines.process import console


@click.command("caption-train", cls=Command)
@click.option(
    "--features", type=options.PATH, default="features", show_default=True, metavar="STORE"
)
@options.captions
@click.option(
    "--text",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="Sentences without photos, one a line, for a view such as siglip2. Repeatable.",
)
@click.option(
    "--names",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="Names that the model can point at, one on each line. Repeatable.",
)
@click.option("--out", type=options.PATH, default="run", show_default=True, metavar="RUN")
@options.training
@options.caption_columns
@options.encoding
@click.option("--overwrite", is_flag=True, help="Start again, replacing the run in --out.")
@options.device
def main(**arguments: Any) -> None:
    """Train a captioner from a feature store, and keep its best model by validation CIDEr.

    Running the command again resumes it. For several GPUs or machines, start it with
    `torchrun --nproc-per-node N --no-python caption-train ...`.
    """
    from pipelines.jobs.training import local_rank, train

    if local_rank() is not None and os.environ.get("RANK") != "0":
        _keep_quiet()
    train(**arguments)


def _keep_quiet() -> None:
    """Silence all but errors in this process, because the first one logs for all."""
    for package in console.PACKAGES:
        logging.getLogger(package).setLevel(logging.ERROR)
    progress.set_display(lambda title, total, unit: nullcontext(lambda count: None))


if __name__ == "__main__":
    main()
