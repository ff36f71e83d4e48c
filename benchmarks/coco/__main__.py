"""Train `general` and score it. Run it again to go on after a stop. It prints JSON."""

import json
from dataclasses import replace
from itertools import chain
from pathlib import Path

import click

from benchmarks.coco.general import Recipe
from benchmarks.coco.scores import Scorer
from pipelines.commands import options
from pipelines.commands.base import Command


@click.command(cls=Command, help=__doc__)
@click.argument("coco", type=options.PATH)
@click.option("--alt-texts", type=options.PATH, required=True, help="Conceptual Captions' text.")
@click.option("--things", type=options.PATH, required=True, help="Labelled photos of things.")
@click.option("--flickr8k", type=options.PATH, required=True, help="Flickr8k's folder.")
@click.option("--work", type=options.PATH, required=True, help="For features, runs and results.")
@click.option("--model", type=options.PATH, help="Score this model, and train none.")
@click.option("--withhold", is_flag=True, help="Train without 40 labels, and give them as names.")
def main(
    coco: Path,
    alt_texts: Path,
    things: Path,
    flickr8k: Path,
    work: Path,
    model: Path | None,
    withhold: bool,
) -> None:
    recipe = Recipe(coco, alt_texts, work)
    scorer = Scorer(recipe, things, flickr8k)
    if withhold:
        words = list(chain(*scorer.withheld.values()))
        model = model or replace(recipe, withheld=words).general("withheld")
        (names := work / "withheld-names.txt").write_text("\n".join(words))
        scores = scorer.naming(model, "withheld", names=names)
    else:
        model = model or recipe.general()
        scores = scorer.development(model) | scorer.test(model)
    click.echo(json.dumps(scores, indent=2))


if __name__ == "__main__":
    main()
