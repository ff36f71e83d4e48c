"""The steps that `caption-pipeline` and `caption-experiment` share. Each skips finished work."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from caption.data import CaptionFiles
from caption.data.results import read_results
from caption.metrics.evaluation import Evaluation
from caption.saving.saved_model import SPEC_NAME, WEIGHTS_NAME, ModelSpec
from extract.store.record import content_hash
from extract.store.store import FeatureStore
from multiview_core.files.guard import Guard
from pipelines.jobs.captioning import caption_images
from pipelines.jobs.evaluation import ScoringOptions, evaluate_systems
from pipelines.jobs.training import TrainingOptions, run_training

log = logging.getLogger(__name__)


class StoredModel(NamedTuple):
    """A model's folder, and the store that holds the views which it reads."""

    folder: Path
    features: Path


@dataclass(frozen=True)
class Steps:
    captions: CaptionFiles
    """Its split is the one to caption and score."""
    device: str | None = None
    precision: str | None = None
    overwrite: bool = False
    """Whether results and scores may replace files that a person wrote or edited."""

    def train(self, features: Path, run: Path, options: TrainingOptions) -> None:
        run_training(features, self.captions, run, options, self.device, self.precision)

    def caption(self, models: Sequence[StoredModel], out: Path, beam: int | None = None) -> str:
        """Caption the split with one model or an ensemble. Return a hash of what went into it."""
        store, views = (
            FeatureStore(models[0].features),
            ModelSpec.read(models[0].folder).inputs.names,
        )
        keys, ids = self.captions.select(store.keys(views))
        photos = [store.table(views[0]).column(name, keys) for name in ("digest", "boxes_hash")]
        basis = fingerprint(
            [model_fingerprint(model.folder) for model in models],
            [(key, ids.get(key)) for key in keys],
            [column.tobytes() for column in photos],
            [beam, self.precision],
        )
        if not self.is_current(out, basis):
            # A stopped job resumes in this hidden folder, so that `out` is always whole.
            unfinished = out.with_name(f".{out.name}.unfinished")
            caption_images(
                out=unfinished / basis / out.name,
                features=list(dict.fromkeys(model.features for model in models)),
                model=[model.folder for model in models],
                beam=beam,
                device=self.device,
                precision=self.precision,
                captions=self.captions.sources,
                split=self.captions.split,
                image_column=self.captions.options.image_column,
                caption_column=self.captions.options.caption_column,
                encoding=self.captions.options.encoding,
            )
            self.write(out, (unfinished / basis / out.name).read_bytes(), basis)
            shutil.rmtree(unfinished)
        return basis

    def evaluate(self, results: Sequence[Path], scoring: ScoringOptions) -> list[Evaluation]:
        systems = [read_results(path) for path in results]
        return evaluate_systems(systems, self.captions, scoring)

    def is_current(self, out: Path, basis: str) -> bool:
        """Tell whether `out` was made from `basis`, and is still as it was written."""
        if current := Guard().basis(out) == basis:
            log.info("%s is up to date.", out)
        return current

    def write(self, out: Path, content: bytes, basis: str = "") -> None:
        """Write through the guard. A file that is only a cut copy of `content` loses nothing."""
        is_cut = out.is_file() and content.startswith(out.read_bytes())
        Guard(self.overwrite or is_cut).write(out, content, basis)


def model_fingerprint(folder: Path) -> str:
    return fingerprint(
        [content_hash((folder / name).read_bytes()) for name in (SPEC_NAME, WEIGHTS_NAME)]
    )


def fingerprint(*parts: object) -> str:
    """Hash values whose `repr` shows all of their content."""
    return content_hash(ascii(parts).encode())
