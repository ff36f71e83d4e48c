"""Rebuild the Flickr8k tables: extract each view, train each row, choose on dev, score, compare.

Run it again to go on after a stop. It prints Markdown.
"""

from pathlib import Path

import click

from benchmarks.quality.experiment import Experiment
from benchmarks.quality.studies import STUDIES
from benchmarks.quality.table import table
from pipelines.commands import options
from pipelines.commands.base import Command


@click.command(cls=Command, help=__doc__)
@click.argument("data", type=options.PATH)
@click.option("--work", type=options.PATH, required=True, help="For features, runs and results.")
@click.option("--split", type=click.Choice(["val", "test"]), default="val", show_default=True)
@click.option(
    "--precision", type=click.Choice(["fp32", "bf16"]), help="Of extraction and training."
)
@click.option("--only", type=click.Choice(list(STUDIES)), help="One set of tables. Default: both.")
def main(data: Path, work: Path, split: str, precision: str | None, only: str | None) -> None:
    click.echo(table(Experiment(data, work, precision), split, only))


if __name__ == "__main__":
    main()
