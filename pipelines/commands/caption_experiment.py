"""`caption-experiment`."""

from dataclasses import replace
from pathlib import Path

import click

from multiview_core.errors import InputError
from pipelines.commands import options
from pipelines.commands.base import Command, finish


@click.command("caption-experiment", cls=Command)
@click.argument("plan", type=options.PATH)
@click.option("--out", type=options.PATH, default="work", show_default=True, metavar="DIR")
@click.option(
    "--only",
    multiple=True,
    metavar="ROW",
    help="Do just this row, and print a table without saving it. Repeatable. Processes with "
    "different rows can share --out.",
)
@click.option(
    "--split",
    type=click.Choice(["val", "test"]),
    default="test",
    show_default=True,
    help="The split to score. Make choices on val.",
)
@click.option("--dry-run", is_flag=True, help="Check the plan, and estimate its time and disk.")
@options.device
def main(
    plan: Path, out: Path, only: tuple[str, ...], split: str, dry_run: bool, **hardware: str | None
) -> None:
    """Extract what the rows of PLAN need, train each row and seed, and print one table.

    PLAN is a YAML file, or the name of an installed plan, such as paper/table-2. Running the
    command again skips the work that is done.
    """
    from pipelines.experiment.estimate import describe, estimate
    from pipelines.experiment.plan import read_plan
    from pipelines.experiment.runner import Experiment
    from pipelines.jobs.steps import Steps

    whole = read_plan(plan)
    chosen = whole.only(only) if only else whole
    steps = Steps(replace(whole.captions, split=split), hardware["device"], hardware["precision"])
    experiment = Experiment(chosen, out, steps)
    try:
        experiment.check()
        if dry_run:
            click.echo(describe(estimate(experiment)))
            return
        skipped = experiment.stores.extract()
        table = experiment.run()
        click.echo(table.markdown())
        if chosen.rows == whole.rows:
            experiment.save(table)
    except InputError as error:
        if "--overwrite" not in str(error):
            raise
        advice = "caption-experiment has no --overwrite: move that file or folder away instead."
        raise InputError(f"{error} {advice}") from error
    finish(skipped)
