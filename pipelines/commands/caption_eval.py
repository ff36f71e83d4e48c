"""`caption-eval`: score generated captions, and compare systems."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from multiview_core.errors import InputError
from multiview_core.files.atomic import json_bytes
from multiview_core.files.guard import Guard
from pipelines.commands import options
from pipelines.commands.base import Command, finish

if TYPE_CHECKING:
    from caption.metrics.evaluation import Evaluation

_PER_IMAGE = "per-image"
"""The basis that the guard records for the file of `--per-image`."""


@click.command("caption-eval", cls=Command)
@click.argument("results", nargs=-1, required=True, type=click.Path(exists=True))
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
    help="Any of BLEU-1 to BLEU-4, METEOR, ROUGE-L, CIDEr, and match, which needs no references.  "
    "[default: all but match; METEOR only where there is Java]",
)
@click.option("--images", type=options.PATH, multiple=True, help="The photos, for match.")
@options.exclude
@click.option(
    "--features", type=options.PATH, metavar="STORE", help="Their siglip2 view, in their place."
)
@click.option(
    "--per-image", type=options.PATH, metavar="FILE.jsonl", help="Write each image's scores."
)
@click.option("--overwrite", is_flag=True, help="Let --per-image replace any file.")
@options.caption_columns
@options.encoding
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, unrounded.")
@options.device
def main(
    results: tuple[str, ...], per_image: Path | None, overwrite: bool, as_json: bool, **flags: Any
) -> None:
    """Score RESULTS against reference captions, times 100 as papers print them.

    RESULTS has one caption per image: JSON Lines, COCO results, CSV, or a folder of .txt files.
    Several RESULTS are each compared with the first, with 95% intervals.
    """
    from caption.data import CaptionFiles, default_captions
    from caption.data.results import read_results
    from caption.metrics import MATCH, choose
    from pipelines.jobs.evaluation import ScoringOptions, evaluate_systems

    metrics = choose(flags.pop("metrics"))
    if not flags["captions"] and (metrics != [MATCH] or flags["split"]):
        flags["captions"] = (default := default_captions(),)
        if any(map(default.samefile, results)):
            raise InputError(
                f"The only ./captions* here is {default} itself. "
                "Name the references with --captions."
            )
    if per_image:
        _check_per_image(per_image, overwrite)
    systems = [read_results(Path(path)) for path in results]
    files = CaptionFiles.of(
        **options.take(flags, "captions", "split", "encoding", *options.COLUMNS)
    )
    found = evaluate_systems(systems, files, ScoringOptions(metrics, **flags))
    evaluations = dict(zip(results, found, strict=True))
    if per_image:
        Guard(overwrite).write(per_image, _per_image_lines(evaluations), _PER_IMAGE)
    if len(results) > 1:
        _print_comparison(dict(zip(results[1:], found[1:], strict=True)), evaluations, as_json)
    elif as_json:
        click.echo(json.dumps(found[0].scores))
    else:
        for name, value in found[0].scores.items():
            click.echo(f"{name:<8}{value:7.2f}")
    if files.split is None:  # a result without references is in no split, so was not asked for
        finish([key for evaluation in found for key in evaluation.unmatched])


def _check_per_image(path: Path, overwrite: bool) -> None:
    """Refuse a file of someone else's, and also the output of another command."""
    guard = Guard(overwrite)
    guard.check(path)
    if not overwrite and guard.basis(path) not in (None, _PER_IMAGE):
        raise InputError(f"--per-image would replace the output {path}. Name a new file.")


def _per_image_lines(evaluations: Mapping[str, "Evaluation"]) -> bytes:
    lines = (
        line | {"results": name} if len(evaluations) > 1 else line
        for name, evaluation in evaluations.items()
        for line in evaluation.per_image()
    )
    return b"".join(map(json_bytes, lines))


def _print_comparison(
    others: Mapping[str, "Evaluation"], evaluations: Mapping[str, "Evaluation"], as_json: bool
) -> None:
    first, baseline = next(iter(evaluations.items()))
    differences = {
        name: evaluation.difference_from(baseline) for name, evaluation in others.items()
    }
    if as_json:
        scores = {name: evaluation.scores for name, evaluation in evaluations.items()}
        click.echo(json.dumps({"results": scores, "differences": differences}, default=asdict))
        return
    for name, evaluation in evaluations.items():
        click.echo(f"{name}, and its difference from {first}" if name in others else name)
        for metric, value in evaluation.scores.items():
            gap = differences.get(name, {}).get(metric)
            mark = " *" if gap and gap.significant else ""
            click.echo(f"  {metric:<8}{value:7.2f}  {gap or ''}{mark}".rstrip())
    click.echo("A * marks a difference whose 95% interval, from a paired bootstrap, excludes 0.")
