"""`caption-eval`: score generated captions."""

import json
from pathlib import Path
from typing import Any

import click

from multiview_core.errors import InputError
from pipelines.commands.base import Command, finish


@click.command("caption-eval", cls=Command)
@click.argument("results", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--captions",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Reference captions or a split list; repeat for several.  [default: ./captions*]",
)
@click.option("--split", metavar="NAME", help="Score only this split: train, val or test.")
@click.option(
    "--metrics",
    metavar="A,B",
    help="Any of BLEU-1 to BLEU-4, METEOR, ROUGE-L and CIDEr.  "
    "[default: all; METEOR only where there is Java]",
)
@click.option("--image-column", metavar="NAME", help="The references' column of image names.")
@click.option("--caption-column", metavar="NAME", help="The references' column of captions.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, unrounded.")
def main(
    results: Path, captions: tuple[Path, ...], metrics: str | None, as_json: bool, **flags: Any
) -> None:
    """Score RESULTS against reference captions, times 100 as papers print them.

    RESULTS has one caption per image: JSON Lines, COCO results, CSV, or a folder of .txt files.
    """
    from caption.data import CaptionFiles, default_captions
    from caption.evaluation import run_evaluation

    if not captions:
        captions = (default_captions(),)
        if captions[0].samefile(results):
            raise InputError(
                f"The only ./captions* here is {results} itself. "
                "Name the references with --captions."
            )
    files = CaptionFiles.of(captions, **flags)
    evaluation = run_evaluation(results, files, metrics)
    if as_json:
        click.echo(json.dumps(evaluation.scores))
    else:
        for name, value in evaluation.scores.items():
            click.echo(f"{name:<8}{value:7.2f}")
    if files.split is None:  # a result without references is in no split, so was not asked for
        finish(evaluation.unmatched)
