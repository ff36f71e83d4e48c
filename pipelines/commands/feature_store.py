"""`feature-store`: look after stores, and move features to and from other tools."""

import json
import logging
from pathlib import Path

import click

from extract.store import maintenance, merging
from extract.store.foreign.exporting import export_features
from extract.store.foreign.importing import DEFAULT_VIEW, import_features
from extract.store.store import FeatureStore
from extract.store.table import REPAIR_ADVICE
from extract.views.registry import is_view
from multiview_core.errors import JobError
from pipelines.commands.base import Group, finish
from pipelines.commands.options import PATH, comma_separated

log = logging.getLogger(__name__)

store_argument = click.argument("store", type=PATH, default="features")


@click.group("feature-store", cls=Group)
def main() -> None:
    """Look after feature stores, and move features to and from other tools.

    STORE defaults to ./features.
    """


@main.command()
@store_argument
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with the recipes.")
def info(store: Path, as_json: bool) -> None:
    """Describe a store and its views."""
    summary = maintenance.describe(FeatureStore(store))
    details = summary["view_details"]
    if damaged := sum(view["damaged_shards"] for view in details.values()):
        log.warning("%d shard(s) are damaged; `feature-store verify` names them.", damaged)
    if as_json:
        click.echo(json.dumps(summary))
        return
    click.echo(
        f"{store}: {summary['images']:,} images with every view; mode {summary['mode']}, "
        f"primary {summary['primary']}, format {summary['format_version']}"
    )
    rows = [["view", "images", "regions", "width", "shards", "outdated", "MB"]]
    for name, view in details.items():
        regions = "-".join(map(str, sorted({view["min_regions"], view["max_regions"]})))
        counts = (f"{view[field]:,}" for field in ("width", "shards", "outdated_records"))
        rows.append([name, f"{view['images']:,}", regions, *counts, f"{view['bytes'] / 1e6:,.1f}"])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        click.echo("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))


@main.command()
@store_argument
def verify(store: Path) -> None:
    """Read every byte, and name each bad or missing shard or view.

    The exit status is 1 if there is any.
    """
    if problems := maintenance.verify(FeatureStore(store)):
        click.echo("\n".join(problems))
        raise JobError(
            f"{store} has {len(problems)} bad or missing file(s). {REPAIR_ADVICE} "
            "`feature-store compact` writes a damaged .index or .entry file again."
        )
    click.echo(f"{store} is sound.")


@main.command()
@store_argument
def compact(store: Path) -> None:
    """Join small shards, drop outdated records and restore indexes."""
    before, after = maintenance.compact(FeatureStore(store))
    log.info("%s had %d shard(s), and now has %d.", store, before, after)


@main.command()
@click.argument("stores", metavar="STORE...", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="STORE", help="A new or existing store.")
@click.option(
    "--overwrite", is_flag=True, help="Where one key names different photos, keep the newest."
)
def merge(stores: tuple[Path, ...], out: Path, overwrite: bool) -> None:
    """Copy the images and views of several stores into one."""
    merged = merging.merge(stores, out, overwrite=overwrite)
    log.info(
        "%s has %d images with the views %s.", out, len(merged.keys()), ", ".join(merged.views)
    )


@main.command()
@click.argument("view")
@store_argument
def remove(view: str, store: Path) -> None:
    """Delete one view's features."""
    maintenance.remove_view(opened := FeatureStore(store), view)
    log.info("Removed %s. %s has the views %s.", view, store, ", ".join(opened.views))


@main.command("import")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, metavar="STORE", default="features", show_default=True)
@click.option(
    "--view",
    metavar="NAME",
    default=DEFAULT_VIEW,
    help="The view to fill. Use the name of a real view, such as r101, only for features from "
    "that very model.  [default: imported]",
)
@click.option(
    "--mode",
    type=click.Choice(["amv", "umv"], case_sensitive=False),
    help="amv: all views have the same boxes. umv: each has its own.  "
    "[default: the store's, or amv]",
)
def import_(sources: tuple[Path, ...], out: Path, view: str, mode: str | None) -> None:
    """Add features that another tool made.

    A SOURCE is a bottom-up or LXMERT TSV, a folder of .npz or .npy files, or an HDF5 file of
    meshed-memory-transformer. Import once per view.
    """
    result = import_features(sources, out, view, mode)
    if is_view(view):
        log.info("A model trained on this view will caption raw photos with our own %s.", view)
    finish(result.skipped)


@main.command()
@store_argument
@click.option(
    "--format",
    required=True,
    type=click.Choice(["npz", "mcan", "tsv"], case_sensitive=False),
    help="npz: x is [regions, width], as DDPN reads it. mcan: x is [width, regions]. "
    "tsv: bottom-up attention's 6 columns.",
)
@click.option("--out", required=True, type=PATH, help="A folder, or for tsv a file.")
@click.option(
    "--views",
    metavar="A,B",
    callback=comma_separated,
    help="AMV views to join along the width, in this order.  [default: all]",
)
@click.option("--overwrite", is_flag=True, help="Replace files that are not this export's.")
def export(store: Path, format: str, out: Path, views: list[str] | None, overwrite: bool) -> None:
    """Write features as other tools read them."""
    finish(export_features(FeatureStore(store), out, format, views, overwrite=overwrite))
