"""The recipe of `general`. Each step resumes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.bundling import bundle
from benchmarks.coco import sentences
from extract.text_vectors import text_vectors
from multiview_core.speed import onednn
from multiview_core.speed.hardware import Hardware
from pipelines import FeatureStore, extract_features, train

VIEW = "siglip2"
TRAINING_PHOTOS, COCO_SENTENCES = 12_000, 18_000
ALONE = 8000
"""The number of sentences that the model without captioned photos learns from."""
RETRIEVED = 4
"""The number of sentences that label an uncaptioned photo, or that a photo borrows."""

CROSS_ENTROPY = {
    "epochs": 5,
    "self_critical_epochs": 0,
    "min_count": 3,
    "max_length": 20,
    "batch_size": 48,
    "learning_rate": 2e-3,
    "weight_decay": 0.2,
}
SELF_CRITICAL = {
    "epochs": 0,
    "self_critical_epochs": 1,
    "self_critical_rate": 1e-4,
    "batch_size": 32,
    "max_length": 20,
}
TEXT_ALONE = {"self_critical_epochs": 0}

FAST: dict[str, Any] = {"precision": "int8" if onednn.has_int8() else None}

Row = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    data: Path
    """`images/`, `captions.jsonl`, `text_only.txt`, `uncaptioned/` and `val2017.txt`."""
    work: Path

    @property
    def captions(self) -> Path:
        return self.data / "captions.jsonl"

    @cached_property
    def rows(self) -> list[Row]:
        return list(map(json.loads, self.captions.read_text().splitlines()))

    def split(self, name: str) -> list[Row]:
        """Return a split's photos. Of the training photos, those with most captions are used."""
        rows = [row for row in self.rows if row["split"] == name]
        return sorted(rows, key=lambda row: (-len(row["captions"]), row["image"]))[:TRAINING_PHOTOS]

    @cached_property
    def photos(self) -> Path:
        """A folder of links to the captioned photos that are used."""
        (folder := self.work / "photos").mkdir(parents=True, exist_ok=True)
        for row in (row for split in ("train", "val", "test") for row in self.split(split)):
            if not (link := folder / row["image"]).exists():
                link.symlink_to((self.data / "images" / row["image"]).resolve())
        return folder

    @cached_property
    def features(self) -> Path:
        for folder in (self.photos, self.data / "uncaptioned"):
            extract_features(folder, self.work / "features", backbones=[VIEW], mode="umv", **FAST)
        return self.work / "features"

    @cached_property
    def texts(self) -> tuple[list[str], list[str]]:
        """COCO's sentences without photos, and the made-up ones."""
        captions = (self.data / "text_only.txt").read_text().splitlines()
        real = list(dict.fromkeys(sentences.unphotographed(captions)))[:COCO_SENTENCES]
        return real, list(dict.fromkeys(sentences.made_up(captions)))

    @cached_property
    def labelled(self) -> list[Row]:
        """The uncaptioned photos, each with the COCO sentences that SigLIP 2 finds nearest."""
        keys = sorted(photo.name for photo in (self.data / "uncaptioned").iterdir())
        texts, _ = self.texts
        nearest = _nearest(self._summaries(keys), self._vectors(texts), RETRIEVED)
        return [
            {"image": key, "split": "train", "captions": [texts[place] for place in places]}
            for key, places in zip(keys, nearest, strict=True)
        ]

    @cached_property
    def with_neighbours(self) -> list[Row]:
        """The training photos, where one with a single caption borrows from those most like it.
        A reward from one reference is mostly noise, and the model has learnt that one by heart."""
        rows = self.split("train")
        summaries = self._summaries([row["image"] for row in rows])
        summaries -= summaries.mean(axis=0)
        nearest = _nearest(summaries, summaries, 1 + RETRIEVED)  # the first is the photo itself
        return [
            row | {"captions": [rows[place]["captions"][0] for place in places]}
            if len(row["captions"]) == 1
            else row
            for row, places in zip(rows, nearest, strict=True)
        ]

    def general(self) -> Path:
        real, made_up = self.texts
        photos = self.split("train") + self.labelled
        base = self._train("cross-entropy", photos, real + made_up, CROSS_ENTROPY)
        photos = self.with_neighbours + self.labelled
        tuned = self._train("self-critical", photos, made_up[::4], SELF_CRITICAL, base)
        return bundle(tuned, self.work / "runs/general", no_repeat_ngram=2)

    def text_alone(self) -> Path:
        """A model that has seen no captioned photo."""
        captions = (self.data / "text_only.txt").read_text().splitlines()
        return self._train("text-alone", [], [*map(sentences.tidy, captions[:ALONE])], TEXT_ALONE)

    def _summaries(self, keys: Sequence[str]) -> np.ndarray:
        store = FeatureStore(self.features)
        return np.array([store.read(key).regions.summary for key in keys], np.float32)

    def _vectors(self, texts: Sequence[str]) -> np.ndarray:
        view = FeatureStore(self.features).info(VIEW)
        return text_vectors(view, texts, Hardware.choose(None, **FAST))

    def _train(
        self,
        name: str,
        photos: Iterable[Row],
        texts: Sequence[str],
        settings: dict[str, Any],
        init: Path | None = None,
    ) -> Path:
        features, out = self.features, self.work / "runs" / name
        captions, text = self.work / f"{name}.jsonl", self.work / f"{name}.txt"
        tidied = [row | {"captions": list(map(sentences.tidy, row["captions"]))} for row in photos]
        captions.write_text("".join(json.dumps(row) + "\n" for row in tidied + self.split("val")))
        text.write_text("\n".join(texts))
        self._vectors(texts)  # training would compute them in its own, slower precision
        settings = {"views": VIEW, **settings}
        train(features, captions, out, text=text, config="small", settings=settings, init=init)
        return out


def _nearest(queries: np.ndarray, vectors: np.ndarray, count: int) -> list[list[int]]:
    """Return the places of the `vectors` that have the highest cosines to each query."""
    units = torch.nn.functional.normalize(torch.from_numpy(vectors).float())
    parts = torch.from_numpy(queries).split(1000)
    return torch.cat([(part @ units.T).topk(count).indices for part in parts]).tolist()
