"""Rebuild `general` and the COCO table. Run it again to go on after a stop. It prints Markdown."""

from pathlib import Path

import click

from benchmarks.coco.general import Recipe
from benchmarks.coco.table import table
from pipelines.commands import options
from pipelines.commands.base import Command


@click.command(cls=Command, help=__doc__)
@click.argument("data", type=options.PATH)
@click.option("--work", type=options.PATH, required=True, help="For features, runs and results.")
def main(data: Path, work: Path) -> None:
    click.echo(table(Recipe(data, work)))


if __name__ == "__main__":
    main()
