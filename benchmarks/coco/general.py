"""The recipe of `general`. Each step resumes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bundling import bundle
from benchmarks.coco import sentences
from extract.views.text_vectors import text_vectors
from multiview_core.speed import onednn
from multiview_core.speed.hardware import Hardware
from pipelines import FeatureStore, extract_features, train

VIEW = "siglip2"
COCO_SENTENCES = 18_000
ALONE = 8000
"""The number of sentences that the model without captioned photos learns from."""
RETRIEVED = 4
"""The number of sentences that label each uncaptioned photo."""

CROSS_ENTROPY = {
    "epochs": 5,
    "self_critical_epochs": 0,
    "min_count": 3,
    "max_length": 20,
    "batch_size": 48,
    "learning_rate": 2e-3,
    "weight_decay": 0.2,
}
SELF_CRITICAL = {"epochs": 0, "self_critical_epochs": 2, "max_length": 20}
TEXT_ALONE = {"self_critical_epochs": 0}

FAST: dict[str, Any] = {"precision": "int8" if onednn.has_int8() else None}

Row = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    data: Path
    """`images/`, `captions.jsonl`, `text_only.txt`, `uncaptioned/` and `val2017.txt`."""
    work: Path
    training_photos: int = 12_000

    @property
    def captions(self) -> Path:
        return self.data / "captions.jsonl"

    @cached_property
    def rows(self) -> list[Row]:
        return list(map(json.loads, self.captions.read_text().splitlines()))

    def split(self, name: str) -> list[Row]:
        """Return a split's photos. Of the training photos, those with most captions are used."""
        rows = [row for row in self.rows if row["split"] == name]
        rows.sort(key=lambda row: (-len(row["captions"]), row["image"]))
        return rows[: self.training_photos] if name == "train" else rows

    @cached_property
    def photos(self) -> Path:
        """A folder of links to the captioned photos that are used."""
        folder = self.work / f"photos-{self.training_photos}"
        folder.mkdir(parents=True, exist_ok=True)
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
        store, (texts, _) = FeatureStore(self.features), self.texts
        keys = sorted(photo.name for photo in (self.data / "uncaptioned").iterdir())
        photos = np.stack([store.read(key).regions.summary for key in keys])
        vectors = self._vectors(texts)
        first, second = (it.astype(np.float32) for it in (photos, vectors))
        similarities = first @ (second / np.linalg.norm(second, axis=1, keepdims=True)).T
        nearest = (-similarities).argsort(axis=1, kind="stable")[:, :RETRIEVED]
        return [
            {"image": key, "split": "train", "captions": [texts[place] for place in places]}
            for key, places in zip(keys, nearest, strict=True)
        ]

    def general(self) -> Path:
        real, made_up = self.texts
        photos = self.split("train") + self.labelled
        base = self._train("cross-entropy", photos, real + made_up, CROSS_ENTROPY)
        # A reward from one reference is mostly noise.
        photos = [row for row in photos if len(row["captions"]) > 1]
        tuned = self._train("self-critical", photos, made_up[::4], SELF_CRITICAL, base)
        return bundle(tuned, self.work / "runs/general", no_repeat_ngram=2)

    def text_alone(self) -> Path:
        """A model that has seen no captioned photo."""
        captions = (self.data / "text_only.txt").read_text().splitlines()
        return self._train("text-alone", [], [*map(sentences.tidy, captions[:ALONE])], TEXT_ALONE)

    def training_file(self, name: str, photos: Iterable[Row]) -> Path:
        """Write a captions file of these training photos and the `val` split."""
        tidied = [row | {"captions": list(map(sentences.tidy, row["captions"]))} for row in photos]
        path = self.work / f"{name}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in tidied + self.split("val")))
        return path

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
        captions, text = self.training_file(name, photos), self.work / f"{name}.txt"
        text.write_text("\n".join(texts))
        self._vectors(texts)  # training would compute them in its own, slower precision
        settings = {"views": VIEW, **settings}
        train(features, captions, out, text=text, config="small", settings=settings, init=init)
        return out
