"""Scoring as a function: what `caption-eval` calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from caption.data import CaptionFiles, Captions
from caption.data.results import read_results
from caption.metrics import MATCH, choose
from caption.metrics.evaluation import Evaluation, Evaluator, Matcher, Results
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths
from pipelines.jobs.arguments import PATH, require_type


@dataclass(frozen=True)
class ScoringOptions:
    """The metrics to compute. All other fields serve `match`, which looks at the photos."""

    metrics: Sequence[str] | None = None
    images: Sequence[Path] = ()
    exclude: str | Sequence[str] = ()
    features: Path | None = None
    device: str | None = None
    precision: str | None = None

    def load_matcher(self) -> Matcher:
        if not (self.images or self.features):
            raise InputError("match compares captions with their photos. Name those with --images.")

        from extract.images.listing import list_images  # the other metrics need no torch
        from multiview_core.speed.hardware import Hardware
        from pipelines.models.matching import PhotoMatcher

        photos = [] if self.features else list_images(self.images, self.exclude)
        return PhotoMatcher(photos, self.features, Hardware.choose(self.device, self.precision))


def evaluate(
    results: PathName | Results,
    captions: Captions | None = None,
    *,
    split: str | None = None,
    metrics: Sequence[str] | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    encoding: str | None = None,
    images: PathName | Sequence[PathName] | None = None,
    exclude: str | Sequence[str] = (),
    features: PathName | None = None,
    precision: str | None = None,
    device: str | None = None,
) -> dict[str, float]:
    """Score every result, or those in `split`, times 100 as papers print them.

    `results` is a file or folder, or captions by key or COCO id. `captions` may be such a dict
    too, with one reference or a list for each image. Results without references are left out with
    a warning, and so is METEOR if there is no Java and `metrics` is not given.
    The metric `match` needs no `captions`, but the `images` or their `features`.
    """
    require_type(PATH | Mapping, "a path or a dict", results=results)
    require_type(PATH | None, "a path", features=features)
    require_type(Iterable | None, "a list of names", metrics=metrics)
    system = read_results(results)
    files = CaptionFiles.of(captions, image_column, caption_column, split, encoding)
    store = Path(features) if features else None
    options = ScoringOptions(metrics, as_paths(images or ()), exclude, store, device, precision)
    return evaluate_systems([system], files, options)[0].scores


def evaluate_systems(
    systems: Sequence[Results], files: CaptionFiles, options: ScoringOptions
) -> list[Evaluation]:
    """Score the systems on their common images, reading only what the metrics need."""
    metrics = choose(options.metrics)
    references = files.read(systems[0]) if metrics != [MATCH] or files.split else None
    matcher = options.load_matcher() if MATCH in metrics else None
    return Evaluator(metrics, references, files.split, matcher).evaluate(*systems)
