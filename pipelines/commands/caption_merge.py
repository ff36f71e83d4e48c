"""`caption-merge`."""

from pathlib import Path

import click

from pipelines.commands import options
from pipelines.commands.base import Command, finish


@click.command("caption-merge", cls=Command)
@click.argument("parts", nargs=-1, required=True, type=options.PATH)
@click.option("--out", type=options.PATH, required=True, metavar="FILE")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "coco", "csv", "tsv"]),
    help="[default: coco for .json, csv for .csv, tsv for .tsv, else jsonl]",
)
@click.option("--overwrite", is_flag=True, help="Replace the output instead of adding to it.")
def main(parts: tuple[Path, ...], out: Path, format: str | None, overwrite: bool) -> None:
    """Join what the jobs of `caption-images --shard I/N` wrote. PARTS are files, or their folder.

    All N must be there, finished, and made with the same model and settings.
    """
    from pipelines.outputs.merging import merge_captions

    finish(merge_captions(parts, out, format, overwrite))
