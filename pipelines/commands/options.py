"""Flags that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from multiview_core.speed import PRECISION_VARIABLE, PRECISIONS

Function = TypeVar("Function", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)


def together(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def take(flags: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove the named flags from `flags`, and return them."""
    return {name: flags.pop(name) for name in names}


def comma_separated(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def pairs(flag: str, name: str, metavar: str, kind: click.ParamType, help: str) -> Any:
    """Make a repeatable `--flag NAME=VALUE`, which is passed on as a dict."""

    def parse(context: click.Context, option: click.Parameter, items: tuple[str, ...]) -> Any:
        parsed = {}
        for item in items:
            key, equals, value = item.partition("=")
            if not (key and equals):
                raise click.BadParameter(f"expected {metavar}, not {item!r}")
            parsed[key.strip()] = kind.convert(value, option, context)
        return parsed

    return click.option(flag, name, metavar=metavar, multiple=True, callback=parse, help=help)


device = together(
    click.option("--device", help="cpu, cuda, cuda:N or mps.  [default: the best one present]"),
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        help=f"int8 is for CPUs, and not for training.  [default: ${PRECISION_VARIABLE}, else bf16 "
        "where that is faster, else fp32; on a CPU, fp32 for r101, r152 and x101]",
    ),
)

exclude = click.option(
    "--exclude",
    metavar="GLOB",
    multiple=True,
    help="Leave out the images whose key, file name or folder matches. Repeatable.",
)

photos = together(
    click.option(
        "--boxes", type=PATH, help="JSON of key -> [[x1, y1, x2, y2], ...] to pool, not detect."
    ),
    pairs("--weights", "weights", "NAME=PATH", PATH, "A view's checkpoint. Repeatable."),
    click.option("--workers", type=POSITIVE, help="Image decoding processes.  [default: by cores]"),
)

batch_job = together(
    click.option(
        "--shard", metavar="I/N", help="Do only part I of N. I runs from 0 to N-1, or from 1 to N."
    ),
    click.option(
        "--ray",
        is_flag=False,
        flag_value="",
        metavar="[ADDRESS]",
        help="Work on a Ray cluster: HOST:PORT, auto, or else $RAY_ADDRESS or this machine.",
    ),
)

views = together(
    click.option(
        "--backbones",
        metavar="A,B,C",
        callback=comma_separated,
        help="Views: r101, r152, x101, r101-lxmert, r101-coco, x101-coco, d2:CONFIG, run:DIR, "
        "detr-r50, dinov2-s, dinov2-b, siglip2, siglip2-merged:PAIRS, r50, r18, vgg16, pixels, "
        "timm:NAME, hf:NAME.  [default: the store's, or siglip2,dinov2-b]",
    ),
    click.option(
        "--mode",
        type=click.Choice(["amv", "umv"], case_sensitive=False),
        help="amv: all views pool the primary's boxes. umv: each finds its own regions.  "
        "[default: the store's, or amv]",
    ),
    click.option("--primary", metavar="VIEW", help="[default: the best detector named]"),
    click.option("--min-boxes", type=POSITIVE, help="A detector's fewest regions.  [default: 10]"),
    click.option("--max-boxes", type=POSITIVE, help="A detector's most regions.  [default: 100]"),
    pairs(
        "--image-size",
        "image_sizes",
        "NAME=PIXELS",
        click.STRING,
        "A backbone's square, a detector's short side, or WIDTHxHEIGHT. Repeatable.",
    ),
    pairs(
        "--grid-size",
        "grid_sizes",
        "NAME=CELLS",
        POSITIVE,
        "Cells along a side of a backbone's grid. Repeatable.  [default: one per 32 pixels or so]",
    ),
    click.option(
        "--shard-size",
        type=POSITIVE,
        default=10_000,
        metavar="IMAGES",
        show_default=True,
        help="Seal a shard at this many images, or after a minute.",
    ),
)

COLUMNS = "image_column", "caption_column"
caption_columns = together(
    click.option(
        "--image-column",
        metavar="NAME",
        help="The captions' column of images, or a path such as data.image.",
    ),
    click.option(
        "--caption-column",
        metavar="NAME",
        help="The captions' column of text, a path such as en.caption, or .txt for sidecars.",
    ),
)
encoding = click.option(
    "--encoding",
    metavar="NAME",
    help="The captions' encoding, such as cp1252.  [default: UTF-8 or UTF-16]",
)

training = together(
    click.option(
        "--config",
        metavar="PRESET|FILE",
        help="paper, small, tiny, finetune, correct, or a YAML, TOML or JSON file.  "
        "[default: by the data's size and the device]",
    ),
    pairs("--set", "settings", "KEY=VALUE", click.STRING, "Change a setting. Repeatable."),
    click.option("--init", type=PATH, metavar="RUN", help="Fine-tune this model, such as general."),
    click.option("--glove", type=PATH, metavar="FILE", help="Word vectors: .txt, .gz or .zip."),
)

model = click.option(
    "--model",
    type=PATH,
    multiple=True,
    metavar="RUN",
    help="A run, general, starter or hf:USER/REPO. Repeat it for an ensemble.  "
    "[default: ./run, else general]",
)

beam = click.option("--beam", type=POSITIVE, help="The beam's width.  [default: the model's]")

captions = click.option(
    "--captions",
    type=PATH,
    multiple=True,
    help="A caption file, split list or folder. Repeatable.  [default: the one ./captions*]",
)
