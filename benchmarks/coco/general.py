"""The recipe of `general`. Each step resumes."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bundling import bundle
from benchmarks.coco import sentences
from extract.views.text_vectors import text_vectors
from multiview_core.speed.hardware import Hardware
from pipelines import FeatureStore, extract_features, train

VIEW = "siglip2"
NAMES = Path(__file__).with_name("names.txt")
SENTENCES_PER_NAME = 2
POINTER_BONUS = 1.0
"""COCO's captions teach a model to prefer its own words to a name. This logit makes up for that."""
RETRIEVED = 4
"""The number of sentences that label each uncaptioned photo."""

CROSS_ENTROPY = {
    "decoder_blocks": 3,
    "epochs": 8,
    "self_critical_epochs": 0,
    "min_count": 8,
    "batch_size": 256,
    "learning_rate": 2e-3,
    "view_dropout": 0.1,
    "region_dropout": 0.3,
    "summary_share": 0.15,
}
SELF_CRITICAL = {
    "epochs": 0,
    "self_critical_epochs": 3,
    "self_critical_rate": 1e-4,
    "batch_size": 128,
}

Row = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    coco: Path
    """`images/`, `captions.jsonl`, `text_only.txt`, `uncaptioned/` and `peers/`."""
    alt_texts: Path
    """Conceptual Captions' sentences, one on each line."""
    work: Path
    withheld: Sequence[str] = ()
    """Words that must be in no name and no training text, to test `--names` with."""

    def general(self, name: str = "general") -> Path:
        """Train the model, and return the folder that holds it in the form to bundle."""
        photos = self.split("train") + self.labelled
        texts = self.written + self.made_up
        base = self.train(f"{name}-cross-entropy", photos, texts, CROSS_ENTROPY)
        # A reward from one reference is mostly noise.
        photos = [row for row in photos if len(row["captions"]) > 1]
        tuned = self.train(f"{name}-self-critical", photos, self.made_up[::12], SELF_CRITICAL, base)
        return bundle(tuned, self.work / name, POINTER_BONUS, no_repeat_ngram=2)

    def split(self, name: str) -> list[Row]:
        """Return a split's photos, less those on which the published systems are compared."""
        compared = json.loads((self.coco / "peers/references.json").read_text())["images"]
        reserved = {image["file_name"] for image in compared}
        rows = map(json.loads, (self.coco / "captions.jsonl").read_text().splitlines())
        return [row for row in rows if row["split"] == name and row["image"] not in reserved]

    @cached_property
    def features(self) -> Path:
        for folder in ("images", "uncaptioned"):
            extract_features(
                self.coco / folder, self.work / "features", backbones=[VIEW], mode="umv"
            )
        return self.work / "features"

    @cached_property
    def names(self) -> list[str]:
        return self._allowed(NAMES.read_text().splitlines())

    @cached_property
    def written(self) -> list[str]:
        """People's sentences that have no photo here."""
        captions = map(sentences.tidy, (self.coco / "text_only.txt").read_text().splitlines())
        alt_texts = sentences.descriptive(self.alt_texts.read_text().splitlines())
        return self._allowed([*captions, *alt_texts])

    @cached_property
    def made_up(self) -> list[str]:
        about_names = sentences.about_names(self.names, SENTENCES_PER_NAME, self._vectors)
        return self._allowed(about_names + sentences.about_activities())

    @cached_property
    def labelled(self) -> list[Row]:
        """The uncaptioned photos, each with the written sentences that SigLIP 2 finds nearest."""
        store = FeatureStore(self.features)
        keys = sorted(photo.name for photo in (self.coco / "uncaptioned").iterdir())
        photos = np.stack([store.read(key).regions.summary for key in keys]).astype(np.float32)
        vectors = self._vectors(self.written).astype(np.float32)
        similarities = photos @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).T
        nearest = np.sort((-similarities).argpartition(RETRIEVED)[:, :RETRIEVED])
        return [
            {"image": key, "split": "train", "captions": [self.written[row] for row in rows]}
            for key, rows in zip(keys, nearest, strict=True)
        ]

    def train(
        self,
        name: str,
        photos: Iterable[Row],
        texts: Sequence[str],
        settings: dict[str, Any],
        init: Path | None = None,
    ) -> Path:
        rows = [
            row | {"captions": kept}
            for row in photos
            if (kept := self._allowed(map(sentences.tidy, row["captions"])))
        ]
        captions = self._write(f"{name}.jsonl", map(json.dumps, rows + self.split("val")))
        train(
            self.features,
            captions,
            out := self.work / name,
            text=self._write(f"{name}.txt", texts),
            names=None if init else self._write(f"{name}.names.txt", self.names),
            config="small",
            settings={"views": VIEW, "max_length": 20, **settings},
            init=init,
        )
        return out

    def _allowed(self, texts: Iterable[str]) -> list[str]:
        """Return the distinct texts that have no withheld word."""
        words = re.compile(rf"\b({'|'.join(self.withheld)})(e?s)?\b", re.IGNORECASE)
        return [text for text in dict.fromkeys(texts) if not (self.withheld and words.search(text))]

    def _vectors(self, texts: Sequence[str]) -> np.ndarray:
        return text_vectors(
            FeatureStore(self.features).info(VIEW), texts, Hardware.choose(None, None)
        )

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        (path := self.work / name).write_text("".join(f"{line}\n" for line in lines))
        return path
