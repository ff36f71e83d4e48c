"""`fetch-weights`."""

from typing import Any

import click

from pipelines.commands import options
from pipelines.commands.base import Command


@click.command("fetch-weights", cls=Command)
@click.option(
    "--backbones",
    metavar="A,B,C",
    callback=options.comma_separated,
    help="Views, as extract-features names them.",
)
@options.model
@click.option("--glove", is_flag=True, help="The word vectors of caption-train's paper preset.")
@options.pairs(
    "--weights",
    "weights",
    "NAME=PATH",
    options.PATH,
    "A model's checkpoint, to copy into the cache. Repeatable.",
)
def main(**arguments: Any) -> None:
    """Fill the weights cache, so that later jobs need no network, and list the files.

    With none of --backbones, --model and --glove, fetch what the default model needs.
    """
    from pipelines.jobs.fetching import fetch_weights

    for name, path in fetch_weights(**arguments):
        click.echo(f"{name}\t{path}")
