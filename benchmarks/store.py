"""Images per second read as shuffled batches, from a store, from `.npz` and from `.npy` files.

The `.npz` files are compressed, as the authors' are. The `.npy` files are not, and are in fp16.

An image is 100 regions of 2,048, with the zeros and the spread of the authors' own features. Each
reader has one thread, as in training on a CPU, and its files are in the page cache.

On Linux, the `cold` rows read three such views of each image as the training loader does, with one
thread and with a GPU run's four. The shards are dropped from the page cache before each turn, so
these are the rates of a store that is larger than memory. Set $TMPDIR to choose the disk, which
needs 3 GB. A virtual machine's host may still cache it.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Contender, Rate, Report, benchmark, best_of, in_turn
from caption.models.inputs import InputConfig, ModelInputs, read_records
from caption.training.loading import read_ahead
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.errors import JobError

REGIONS, WIDTH, SIZE = 100, 2048, (480, 640)
VIEW = "r101"
BATCH_SIZES = (10, 50)
COLD_VIEWS = ("r152", "r101", "x101")

Reader = Callable[[Sequence[str]], tuple[torch.Tensor, torch.Tensor]]
"""From keys to features [regions of all images, WIDTH], and boxes as fractions of their image."""


def write_all(folder: Path, count: int) -> FeatureStore:
    generator = np.random.default_rng(0)
    store = FeatureStore.create(folder / "features", "amv", VIEW)
    store.add_view(ViewInfo(VIEW, Recipe(imported=True, width=WIDTH)))
    with StoreWriter(store, shard_size=count // 4) as writer:
        for number in range(count):
            features = generator.standard_gamma(0.5, (REGIONS, WIDTH), np.float32) * 2.8
            features[generator.random(features.shape) < 0.2] = 0
            corners = generator.uniform(0, 240, (REGIONS, 2))
            boxes = np.hstack([corners, corners + 200]).astype(np.float32)
            sizes = {"num_bbox": REGIONS, "image_h": SIZE[0], "image_w": SIZE[1]}
            np.savez_compressed(folder / f"{number}.jpg.npz", x=features, bbox=boxes, **sizes)
            np.save(folder / f"{number}.jpg.npy", features.astype(np.float16))
            np.save(folder / f"{number}.jpg.boxes.npy", boxes / np.float32(SIZE[::-1] * 2))
            writer.add({VIEW: Record(f"{number}.jpg", Regions(features, boxes), SIZE)})
    return FeatureStore(store.path)


def store_reader(store: FeatureStore) -> Reader:
    """What the training loader calls, and then the widening that an fp32 model does."""
    inputs = ModelInputs.choose(store, InputConfig())

    def read(keys: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        [batch] = inputs.batch([read_records(store, key, inputs.names) for key in keys])
        return batch.features.float(), batch.boxes

    return read


def npz_reader(folder: Path) -> Reader:
    def read(keys: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        features, boxes = [], []
        for key in keys:
            with np.load(folder / f"{key}.npz") as file:
                features.append(file["x"])
                boxes.append(file["bbox"] / np.float32([file["image_w"], file["image_h"]] * 2))
        return torch.from_numpy(np.concatenate(features)), torch.from_numpy(np.concatenate(boxes))

    return read


def npy_reader(folder: Path) -> Reader:
    def read(keys: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        features, boxes = (
            torch.from_numpy(np.concatenate([np.load(folder / f"{key}{suffix}") for key in keys]))
            for suffix in (".npy", ".boxes.npy")
        )
        return features.float(), boxes

    return read


def epochs(read: Reader, keys: Sequence[str], size: int) -> Contender:
    generator = np.random.default_rng(0)

    def run() -> int:
        order = generator.permutation(keys).tolist()
        for start in range(0, len(order), size):
            read(order[start : start + size])
        return len(order)

    return Contender(run, "fp32", settings=f"batches of {size}")


def write_three_views(folder: Path, count: int) -> FeatureStore:
    generator = np.random.default_rng(0)
    store = FeatureStore.create(folder, "umv", COLD_VIEWS[0])
    for view in COLD_VIEWS:
        store.add_view(ViewInfo(view, Recipe(imported=True, width=WIDTH)))
    with StoreWriter(store) as writer:
        for key in map(str, range(count)):
            regions = Regions(generator.random((REGIONS, WIDTH), np.float32))
            writer.add(dict.fromkeys(COLD_VIEWS, Record(key, regions)))
    return store


def cold_epochs(store: FeatureStore, threads: int) -> Contender:
    generator, inputs = np.random.default_rng(0), ModelInputs.choose(store, InputConfig())

    def load(keys: Sequence[str]) -> int:
        inputs.batch([read_records(store, key, inputs.names) for key in keys])
        return len(keys)

    def run() -> int:
        for path in store.path.rglob("*.mdb"):
            with path.open("rb") as shard:
                os.posix_fadvise(shard.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        order, size = generator.permutation(store.keys()).tolist(), BATCH_SIZES[0]
        batches = (order[start : start + size] for start in range(0, len(order), size))
        return sum(read_ahead(load, batches, threads))

    return Contender(run, "fp16", settings="three views")


def cold_rates(count: int) -> dict[str, Rate]:
    with tempfile.TemporaryDirectory() as name:
        store = write_three_views(Path(name), count)
        contenders = {f"cold, {n} thread{'s' * (n > 1)}": cold_epochs(store, n) for n in (1, 4)}
        return in_turn(contenders, rounds=3, warm=True)


def measure(quick: bool) -> Report:
    with tempfile.TemporaryDirectory() as name:
        store = write_all(Path(name), 200 if quick else 2000)
        files, keys = {"npz": npz_reader(Path(name)), "npy": npy_reader(Path(name))}, store.keys()
        readers = {"store": store_reader(store), **files}
        ours, our_boxes = readers["store"](keys[::-7])
        for theirs, boxes in (read(keys[::-7]) for read in files.values()):
            if not (torch.equal(ours, theirs.half().float()) and torch.equal(our_boxes, boxes)):
                raise JobError("The store's batch is not the files' batch, rounded to fp16.")
        contenders = {
            name: best_of(*(epochs(read, keys, size) for size in BATCH_SIZES))
            for name, read in readers.items()
        }
        rates = in_turn(contenders, rounds=5, warm=True)
    ratios = {
        f"read_vs_{kind}": rates["store"].per_second / rates[kind].per_second for kind in files
    }
    if sys.platform == "linux":
        rates |= cold_rates(200 if quick else 2000)
    return Report(rates, ratios)


main = benchmark(measure, most_threads=1)

if __name__ == "__main__":
    main()
