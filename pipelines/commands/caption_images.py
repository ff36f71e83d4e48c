"""`caption-images`."""

from pathlib import Path
from typing import Any

import click

from pipelines.commands import options
from pipelines.commands.base import Command, finish


@click.command("caption-images", cls=Command)
@click.argument("images", nargs=-1, type=options.PATH)
@click.option(
    "--features",
    type=options.PATH,
    multiple=True,
    metavar="STORE",
    help="Caption a store instead of photos. Repeat it where an ensemble needs several.",
)
@options.model
@click.option("--out", type=options.PATH, metavar="FILE", help="[default: standard output]")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "coco", "csv", "tsv", "txt"]),
    help="txt writes x.txt beside x.jpg, or into the folder --out.  "
    "[default: coco for .json, csv for .csv, tsv for .tsv, else jsonl]",
)
@click.option("--template", metavar="TEXT", help='Such as "ohwx, {caption}", for a trigger word.')
@click.option(
    "--names",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="More names that the model may write, one a line. Repeatable.",
)
@click.option(
    "--tags",
    type=options.POSITIVE,
    metavar="N",
    help="List each photo's best N names, as `tags` and as {tags} in --template.",
)
@click.option("--match", is_flag=True, help="Score how well each caption matches its photo.")
@click.option(
    "--redo",
    is_flag=True,
    help="Replace sidecars of other settings, but none that a person edited.",
)
@click.option("--overwrite", is_flag=True, help="Replace the output instead of continuing it.")
@click.option(
    "--captions", type=options.PATH, multiple=True, help="References, for --split and COCO ids."
)
@click.option("--split", metavar="NAME", help="Caption only this split: train, val or test.")
@options.caption_columns
@options.encoding
@options.beam
@click.option("--n-best", type=options.POSITIVE, default=1, help="Captions per image.")
@click.option("--length-penalty", type=float, help="0 to about 1; more favours longer captions.")
@click.option("--min-length", type=options.POSITIVE, metavar="WORDS")
@click.option("--max-length", type=options.POSITIVE, metavar="WORDS")
@click.option("--no-repeat-ngram", type=int, metavar="N", help="No run of N words may recur.")
@click.option("--sample", is_flag=True, help="Sample captions instead of searching for the best.")
@click.option("--temperature", type=float, default=1.0, show_default=True, help="Of --sample.")
@click.option(
    "--top-p",
    type=float,
    metavar="P",
    help="--sample draws from the likeliest tokens that have this much probability together. "
    "1 allows any.  [default: 0.4]",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Of --sample.")
@options.exclude
@options.photos
@options.batch_job
@options.device
def main(images: tuple[Path, ...], **arguments: Any) -> None:
    """Caption IMAGES: files, folders or list files, by default ./images.

    With --out, running the command again continues it. Decoding flags that are left out have
    the values that the model was validated with.
    """
    from pipelines.jobs.captioning import caption_images

    finish(caption_images(images or None, **arguments).skipped)
