"""`caption-report`."""

from pathlib import Path
from typing import Any

import click

from pipelines.commands import options
from pipelines.commands.base import Command, finish


@click.command("caption-report", cls=Command)
@click.argument("images", nargs=-1, type=options.PATH)
@click.option(
    "--model",
    type=options.PATH,
    multiple=True,
    metavar="RUN",
    help="A saved model.  [default: as for caption-images]",
)
@click.option(
    "--results",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Review these captions in a grid instead: an output, or a folder of sidecars.",
)
@click.option("--out", type=options.PATH, required=True, metavar="FILE.html")
@click.option(
    "--limit",
    type=options.POSITIVE,
    help="The most photos to show.  [default: 24, or 1000 with --results]",
)
@click.option(
    "--sort", type=click.Choice(["name", "worst"]), help="[default: name, or worst with --results]"
)
@click.option(
    "--metrics",
    metavar="A,B",
    help="The scores of --results. The first tells the worst.  "
    "[default: CIDEr,BLEU-4,ROUGE-L with --captions, else match]",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace --out even if it is not a report, or was edited."
)
@click.option("--captions", type=options.PATH, multiple=True, help="References to show and score.")
@click.option("--split", metavar="NAME", help="Show only this split: train, val or test.")
@options.caption_columns
@options.encoding
@click.option(
    "--features",
    type=options.PATH,
    metavar="STORE",
    help="Read the photos' features from a store instead of computing them.",
)
@options.beam
@options.exclude
@options.photos
@options.device
def main(images: tuple[Path, ...], model: tuple[Path, ...], **flags: Any) -> None:
    """Write one HTML file that shows IMAGES (by default ./images) with their captions, the
    regions that each word attended to, and the model's learning curves.

    With --results, it shows captions that exist already, with their scores and the worst first.
    You can correct them in the page, and save the corrections for caption-train.
    """
    if len(flags["results"]) > 1:
        raise click.UsageError("A report shows one --results. caption-eval compares several.")
    review = bool(flags["results"])
    flags["results"] = flags["results"][0] if review else None
    foreign = options.take(flags, *(("beam", "boxes") if review else ("results", "metrics")))
    if any(foreign.values()) or (review and model):
        raise click.UsageError("--results takes --metrics, and no --model, --beam or --boxes.")
    if len(model) > 1:
        raise click.UsageError("A report shows the attention of one model. Give --model once.")
    from extract.images.listing import list_images

    # This comes before torch loads, so that a typo costs no wait.
    photos = list_images(images or [Path("images")], flags.pop("exclude"))

    from caption.data import CaptionFiles
    from multiview_core.speed.hardware import Hardware
    from pipelines.report.attention import write_report
    from pipelines.report.review import write_review

    captions = CaptionFiles.of(
        **options.take(flags, "captions", "split", "encoding", *options.COLUMNS)
    )
    hardware = Hardware.choose(**options.take(flags, "device", "precision"))
    given, sort = (photos, flags.pop("out"), captions, hardware), flags.pop("sort")
    flags["limit"] = flags["limit"] or (1000 if review else 24)
    if review:
        finish(write_review(*given, worst_first=sort != "name", **flags))
    else:
        first = model[0] if model else None
        finish(write_report(*given, worst_first=sort == "worst", model=first, **flags))
