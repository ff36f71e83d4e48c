"""The paper's model on a GPU: training from a store of three views, and beam search.

It prints JSON. Rates are images a second.
"""

import json
import logging
import os
import tempfile
import time
from dataclasses import replace
from logging.handlers import BufferingHandler
from pathlib import Path
from statistics import median
from unittest import mock

import click
import torch

from benchmarks import standard
from benchmarks.train import corpus
from caption.inference.writer import CaptionWriter, SamplingOptions
from caption.models.graphs import SWITCH
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from pipelines import train

GPU, VIEWS, IMAGES, VALIDATED = torch.device("cuda", 0), ("a", "b", "c"), 640, 32


def decoding(batch: int, graphs: bool) -> float:
    model, images = standard.model(), [[{standard.VIEW.name: r}] for r in standard.records(batch)]
    model.network.to(GPU)
    writer, seconds = CaptionWriter([model], GPU, torch.bfloat16), []
    with mock.patch.dict(os.environ, {SWITCH: str(int(graphs))}):
        for _ in range(7):
            started = time.perf_counter()
            writer.write(images, standard.DECODING, SamplingOptions())
            seconds.append(time.perf_counter() - started)
    return batch / median(seconds[2:])


def training(folder: Path, batch: int) -> dict[str, float]:
    """Time the second epoch of each phase, and the share of all steps spent waiting for data."""
    log, handler = logging.getLogger("caption"), BufferingHandler(10_000)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    settings = {"epochs": 2, "self_critical_epochs": 2, "embedding": "random", "min_count": 1}
    paths = folder / "features", folder / "captions.jsonl", folder / f"run-{batch}"
    train(*paths, config="paper", settings=settings | {"batch_size": batch}, device=str(GPU))
    *epochs, summary = (
        vars(record)["fields"]
        for record in handler.buffer
        if vars(record).get("event") in ("epoch", "summary")
    )
    rates = {epoch["phase"]: IMAGES / epoch["seconds"] for epoch in epochs}
    return rates | {"data_wait": summary["data_wait"]}


def write_data(folder: Path) -> None:
    store, records = FeatureStore.create(folder / "features", "amv", VIEWS[0]), standard.records(8)
    for view in VIEWS:
        store.add_view(replace(standard.VIEW, name=view))
    captions = corpus(IMAGES + VALIDATED)
    with StoreWriter(store) as writer, (folder / "captions.jsonl").open("w") as file:
        for number, key in enumerate(captions.keys):
            writer.add(dict.fromkeys(VIEWS, replace(records[number % 8], key=key)))
            split = "train" if number < IMAGES else "val"
            row = {"image": key, "captions": captions.captions(number), "split": split}
            print(json.dumps(row), file=file)


@click.command(help=__doc__)
def main() -> None:
    report: dict[str, object] = {"gpu": torch.cuda.get_device_name(GPU), "torch": torch.__version__}
    for batch in (1, 32, 256):
        report[f"beam search, batch {batch}"] = {
            "graphs": decoding(batch, True),
            "no graphs": decoding(batch, False),
        }
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        for batch in (10, 64):
            report[f"training, batch {batch}"] = training(Path(folder), batch)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
