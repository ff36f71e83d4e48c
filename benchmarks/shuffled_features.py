"""Do captions depend on the image? Scores a model with each image's own features, and then with
another image's."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from caption.data import read_captions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from pipelines import caption_images, evaluate
from pipelines.commands import options
from pipelines.commands.base import Command


def write_shuffled(store: FeatureStore, keys: list[str], out: Path, views: Sequence[str]) -> None:
    """A store of `keys` in which no image has its own features in `views`."""
    order = np.random.default_rng(0).permutation(len(keys))
    shuffled = FeatureStore.create(out, store.mode, store.primary)
    for view in store.views:
        shuffled.add_view(store.info(view))
    with StoreWriter(shuffled) as writer:
        for own, other in zip(order, np.roll(order, 1), strict=True):
            records = {view: store.read(keys[own], view) for view in store.views}
            for view in views:
                theirs = store.read(keys[other], view)
                records[view] = replace(theirs, key=keys[own], source=records[view].source)
            writer.add(records)


@click.command(cls=Command, help=__doc__)
@click.option("--features", type=options.PATH, default="features")
@click.option("--model", type=options.PATH, default="run")
@click.option("--captions", type=options.PATH, required=True)
@click.option("--split", default="test")
def main(features: Path, model: Path, captions: Path, split: str) -> None:
    store, references, scores = FeatureStore(features), read_captions([captions]), {}
    with tempfile.TemporaryDirectory() as folder:
        shuffled = Path(folder, "shuffled")
        keys = references.split(references.match(store.keys()), split)
        write_shuffled(store, keys, shuffled, store.views)
        for name, source in {"own": features, "shuffled": shuffled}.items():
            out = Path(folder, f"{name}.jsonl")
            caption_images(out=out, features=source, model=model, captions=captions, split=split)
            scores[name] = evaluate(out, captions, metrics=["CIDEr"])["CIDEr"]
    click.echo(json.dumps(scores))


if __name__ == "__main__":
    main()
