"""The table's views and models, and the steps that make them. Each step resumes."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.bundling import bundle
from caption.data import CaptionedImage, read_captions
from caption.training.run_folder import METRICS_NAME
from caption.training.settings import Settings
from extract.images.listing import list_images
from pipelines import FeatureStore, caption_images, evaluate, extract_features, train
from pipelines.models import locating as model_names

DINO, SIGLIP, DETR = "dinov2-s", "hf:google/siglip-base-patch16-224", "detr-r50"
PIXELS = "pixels"

VIEWS: dict[str, dict[str, Any]] = {
    DINO: {},
    # The same 8×8 cells as dinov2-s, so that the two are aligned and one store serves AMV too.
    SIGLIP: {"grid_sizes": {SIGLIP: 8}},
    DETR: {"image_sizes": {DETR: "224x224"}, "max_boxes": 36},
    PIXELS: {},
}

WORDS = {"tokenizer": "words", "max_length": 20}
"""All rows share the papers' tokenizer, so that their perplexities compare and they ensemble."""
CROSS_ENTROPY = WORDS | {"epochs": 4, "learning_rate": 1.5e-3, "self_critical_epochs": 0}
"""What every row changes in `small`. No row has settings of its own."""

ROWS: dict[str, tuple[Sequence[str], str]] = {
    "dinov2-s": ([DINO], "single"),
    "siglip": ([SIGLIP], "single"),
    "detr-r50": ([DETR], "single"),
    "amv-2": ([SIGLIP, DINO], "amv"),
    "umv-2": ([SIGLIP, DINO], "umv"),
    "umv-3": ([SIGLIP, DINO, DETR], "umv"),
}
"""Each row's views, the primary first, and its encoder."""

RECURRENT: dict[str, tuple[str, dict[str, Any]]] = {
    "ric-plain": ("ric-stl", {"views": DINO, "spatial_transform": False}),
    "ric-stl": ("ric-stl", {"views": DINO}),
    "ric-daf": ("ric-daf", {"views": DINO}),
    "ric-vae": ("ric-vae", {"views": PIXELS}),
    "ric-vae-grid": ("ric-vae", {"views": DINO}),
}
"""The rows of the Recurrent Image Captioner: each one's preset, and what it changes."""

SELF_CRITICAL = WORDS | {"epochs": 0, "self_critical_epochs": 2}
STARTER = WORDS | {"views": DINO, "epochs": 7, "self_critical_epochs": 2}


def history(run: Path) -> list[dict[str, Any]]:
    path = run / METRICS_NAME
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


@dataclass(frozen=True)
class Experiment:
    data: Path
    """Flickr8k: `images/`, the token file and the split lists."""
    work: Path
    precision: str | None = None
    """Of extraction and training. Captions are decoded in fp32."""

    @property
    def features(self) -> Path:
        return self.work / "features"

    @cached_property
    def _keys(self) -> set[str]:
        return {image.key for image in list_images([self.data / "images"])}

    def images(self, split: str) -> dict[str, CaptionedImage]:
        captions = read_captions([self.data])
        matched = captions.match(sorted(self._keys), report=False)
        return {key: matched[key] for key in captions.split(matched, split)}

    def references(self, split: str) -> dict[str, Sequence[str]]:
        return {key: image.captions for key, image in self.images(split).items()}

    def extract(self, view: str) -> None:
        store = FeatureStore(self.features) if FeatureStore.exists(self.features) else None
        if not (store and view in store.views and self._keys <= set(store.complete_keys([view]))):
            flags = {"backbones": [view], "mode": "umv", "precision": self.precision}
            extract_features(self.data / "images", self.features, **flags, **VIEWS[view])

    def cross_entropy(self, row: str) -> Path:
        views, encoder = ROWS[row]
        for view in views:
            self.extract(view)
        inputs = {"views": ",".join(views), "primary": views[0], "encoder": encoder}
        return self._train(row, CROSS_ENTROPY | inputs)

    def recurrent(self, row: str) -> Path:
        preset, settings = RECURRENT[row]
        self.extract(settings["views"])
        return self._train(row, settings, preset=preset)

    def self_critical(self, row: str) -> Path:
        return self._train(f"{row}+sc", SELF_CRITICAL, self.cross_entropy(row))

    def starter(self) -> Path:
        self.extract(DINO)
        run = self._train("starter-fp32", STARTER)
        return bundle(run, self.work / "runs/starter", no_repeat_ngram=2)  # or "at night at night"

    def bundled(self) -> Path:
        """The package's own `starter`, under a name that keeps its results from a rebuilt one's."""
        return shutil.copytree(model_names.STARTER, self.work / "runs/bundled", dirs_exist_ok=True)

    def captions(self, models: Sequence[Path], split: str, features: Path | None = None) -> Path:
        """The results file of one model, or of an ensemble."""
        folder = features.with_suffix(".results") if features else self.work / "results"
        out = folder / f"{','.join(model.name for model in models)}.{split}.jsonl"
        caption_images(
            out=out,
            features=features or self.features,
            model=models,
            captions=self.data,
            split=split,
            precision="fp32",
        )
        return out

    def dev_cider(self, models: Sequence[Path], features: Path | None = None) -> float:
        results = self.captions(models, "val", features)
        return evaluate(results, self.data, metrics=["CIDEr"])["CIDEr"]

    def _train(
        self,
        name: str,
        settings: Mapping[str, Any],
        init: Path | None = None,
        preset: str = "small",
    ) -> Path:
        out, resolved = self.work / "runs" / name, Settings.over(preset, settings)
        epochs = resolved.training.epochs + resolved.self_critical.self_critical_epochs
        if not any(line["epoch"] == epochs for line in history(out)):
            self.train(self.data, out, preset, settings, init)
        return out

    def train(
        self, captions: Path, out: Path, preset: str, settings: Mapping[str, Any], init: Path | None
    ) -> None:
        flags = {"config": preset, "settings": settings, "precision": self.precision}
        train(self.features, captions, out, init=init, **flags)
