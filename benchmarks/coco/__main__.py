"""Rebuild `general` and the COCO tables. Run it again to go on after a stop. It prints Markdown."""

from pathlib import Path

import click

from benchmarks.coco import table, views
from benchmarks.coco.general import Recipe
from pipelines.commands import options
from pipelines.commands.base import Command

TABLES = {"general": table.table, "views": views.table}


@click.command(cls=Command, help=__doc__)
@click.argument("data", type=options.PATH)
@click.option("--work", type=options.PATH, required=True, help="For features, runs and results.")
@click.option("--only", type=click.Choice(list(TABLES)), help="Build only this part.")
def main(data: Path, work: Path, only: str | None) -> None:
    recipe = Recipe(data, work)
    for name in [only] if only else TABLES:
        click.echo(TABLES[name](recipe) + "\n")


if __name__ == "__main__":
    main()
