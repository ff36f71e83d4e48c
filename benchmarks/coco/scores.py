"""How `general` is measured: on development photos to choose by, and once on the test photos."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any, Literal

from benchmarks.coco.general import VIEW, Recipe
from pipelines import caption_images, evaluate, extract_features

PERSON = re.compile(
    r"\b(m[ae]n|wom[ae]n|person|people|boy|girl|child|children|kid|baby|toddler|guy|lady|ladies|"
    r"player|someone|crowd|family|skier|surfer|skateboarder|snowboarder|rider|batter|chef)s?\b",
    re.IGNORECASE,
)
PEERS = ("blip2", "viecap", "show_and_tell")

Captions = Mapping[str, str]


@dataclass(frozen=True)
class Scorer:
    recipe: Recipe
    things: Path
    """`images/`, five of each label, and `labels.tsv` with the words that name each."""
    flickr8k: Path

    def development(self, model: Path) -> dict[str, float]:
        val = self.recipe.split("val")
        on_val = self.captions(model, "val", self._coco(row["image"] for row in val))
        keys = (self.flickr8k / "Flickr_8k.devImages.txt").read_text().split()
        on_flickr = self.captions(model, "flickr8k", [self.flickr8k / "images" / k for k in keys])
        return {
            "CIDEr, val": _cider(on_val, self.recipe.coco / "captions.jsonl"),
            "CIDEr, Flickr8k dev": _cider(on_flickr, self.flickr8k / "Flickr8k.token.txt"),
            "invents a person, % of val": _invented(on_val, val),
            **self.naming(model, "dev"),
        }

    def test(self, model: Path) -> dict[str, float]:
        coco, rows = self.recipe.coco, self.recipe.split("test")
        references = coco / "peers/references.json"
        compared = [image["file_name"] for image in json.loads(references.read_text())["images"]]
        val2017 = [Path(name).name for name in (coco / "val2017.txt").read_text().split()]
        found = {
            name: self.captions(model, name, self._coco(keys))
            for name, keys in (("val2017", val2017), ("peers", compared))
        }
        return {
            "CIDEr, val2017.txt": _cider(found["val2017"], coco / "captions.jsonl"),
            "CIDEr, the 171": _cider(found["peers"], references),
            **{
                f"CIDEr of {p}, the 171": _cider(coco / f"peers/{p}.json", references)
                for p in PEERS
            },
            "invents a person, % of val2017.txt": _invented(found["val2017"], rows),
            **self.naming(model, "test"),
        }

    @cached_property
    def labels(self) -> list[dict[str, str]]:
        with (self.things / "labels.tsv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file, delimiter="\t"))

    @cached_property
    def withheld(self) -> dict[str, list[str]]:
        """Every fifth label of `things`, with the label itself and the words that name it."""
        words = {row["label"]: [row["label"], *row["words"].split(",")] for row in self.labels}
        return dict(list(words.items())[2::5])

    def naming(
        self, model: Path, part: Literal["dev", "test", "withheld"], **options: Any
    ) -> dict[str, float]:
        """Count the captions that name a photo's subject. `dev` is two of each label's five."""
        photos = [self.things / "images" / row["image"] for row in self.labels]
        found = self.captions(model, "things", photos, **options)
        rows = {
            "dev": [row for place, row in enumerate(self.labels) if place % 5 < 2],
            "test": [row for place, row in enumerate(self.labels) if place % 5 >= 2],
            "withheld": [row for row in self.labels if row["label"] in self.withheld],
        }[part]
        named = [
            re.search(rf"\b({row['words'].replace(',', '|')})s?\b", found[row["image"]], re.I)
            for row in rows
        ]
        return {
            f"named, % of things ({part})": 100 * mean(map(bool, named)),
            f"words, things ({part})": mean(len(found[row["image"]].split()) for row in rows),
        }

    def captions(self, model: Path, name: str, photos: Sequence[Path], **options: Any) -> Captions:
        """Caption the photos, from features that are extracted once for all models."""
        store, results = self.recipe.work / "scored" / name, self.recipe.work / "results"
        extract_features(photos, store, backbones=[VIEW], mode="umv")
        out = results / f"{model.name}.{name}{'.named' * bool(options)}.jsonl"
        caption_images(features=store, model=model, out=out, overwrite=True, **options)
        rows = map(json.loads, out.read_text().splitlines())
        return {Path(row["image"]).name: row["caption"] for row in rows}

    def _coco(self, keys: Iterable[str]) -> list[Path]:
        return [self.recipe.coco / "images" / key for key in keys]


def _cider(results: Captions | Path, references: Path) -> float:
    return evaluate(results, references, metrics=["CIDEr"])["CIDEr"]


def _invented(found: Captions, rows: Iterable[Mapping[str, Any]]) -> float:
    """Of the photos whose references name no person, return the percentage whose caption does."""
    empty = {row["image"] for row in rows if not any(map(PERSON.search, row["captions"]))}
    return 100 * mean(bool(PERSON.search(found[key])) for key in empty & found.keys())
