"""A saved model, or an ensemble of them, that works on photos from Python."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, cast, get_type_hints, overload

from torch import nn

from caption.decoding.rules import DecodingConfig
from caption.inference.explaining import Explanation, explain
from caption.inference.writer import Caption, CaptionWriter, Features, SamplingOptions
from caption.models.names import read_names
from caption.saving.saved_model import SavedModel
from extract.images.decode import UnreadableImage
from extract.images.in_memory import Photo, decode_photo, is_one_photo
from extract.images.listing import ImageFile
from extract.store.record import Regions
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths
from multiview_core.jobs.skipped import Skipped
from multiview_core.settings import fields
from multiview_core.speed.hardware import Hardware
from pipelines.models.locating import BUNDLED, default_model, find_models, model_name
from pipelines.models.matching import MatchScorer, matching_model
from pipelines.models.names import with_names
from pipelines.models.sources import PhotoSource

log = logging.getLogger(__name__)

BATCH_SIZE = 256
PHOTOS_AT_ONCE = 32
"""Pixels take far more memory than features do."""


def load_writer(
    models: PathName | Sequence[PathName], hardware: Hardware, names: Sequence[str] = ()
) -> CaptionWriter:
    """Load the models, and give each these `names` beside its own."""
    paths = find_models(models)
    loaded = [SavedModel.load(path, hardware.device) for path in paths]
    labels = (model_name(path) + " (bundled)" * (path in BUNDLED) for path in paths)
    log.info("Using the model %s, on %s.", " + ".join(labels), hardware.device)
    if names:
        loaded = [with_names(model, names, hardware) for model in loaded]
    return CaptionWriter(loaded, hardware.device, hardware.dtype)


class Model:
    """A loaded model or ensemble with its views, as `load_model` returns it.

    A photo is a path, a PIL image, an array, a tensor, a file's bytes or an open file. An
    unreadable one raises `InputError`.
    """

    def __init__(self, writer: CaptionWriter, source: PhotoSource, hardware: Hardware) -> None:
        self._writer, self._source, self._hardware = writer, source, hardware

    @overload
    def caption(self, images: Photo, **options: float | None) -> Caption: ...  # type: ignore[overload-overlap]

    @overload
    def caption(self, images: Sequence[Photo], **options: float | None) -> list[Caption]: ...

    def caption(
        self, images: Photo | Sequence[Photo], **options: float | None
    ) -> Caption | list[Caption]:
        """Caption a photo. A list of them, or an array or a tensor with four axes, gives a list.

        The options are `caption-images`' flags: `beam`, `n_best`, `length_penalty`, `min_length`,
        `max_length`, `no_repeat_ngram`, `sample`, `temperature`, `top_p` and `seed`.
        """
        changes = _checked(options, DecodingConfig, SamplingOptions)
        sampling = SamplingOptions.taken_from(changes)
        config, captions = self._writer.decoding(sampling, **changes), []
        for batch in _batches(self._source, images):
            captions += self._writer.write(batch, config, sampling)
        return captions[0] if is_one_photo(images) else captions

    def tags(self, images: Photo | Sequence[Photo], count: int = 5) -> list[str] | list[list[str]]:
        """Return the names that fit a photo best, in that order, or such a list for each photo."""
        self._writer.check_tags(count := fields.convert("count", count, int))
        batches = _batches(self._source, images)
        tags = [own for batch in batches for own in self._writer.tags(batch, count)]
        return tags[0] if is_one_photo(images) else tags

    def features(self, image: Photo) -> dict[str, Regions]:
        """Return a photo's regions in each of the model's views, as a store would hold them."""
        self._require_one_model("features")
        ((records,),) = _extract(self._source, [image])
        return {view: record.regions for view, record in records.items()}

    def attention(self, image: Photo, **options: float | None) -> Explanation:
        """Return a photo's caption as `words`, with each word's `weights` over the `boxes`.

        The options are `beam`, `length_penalty`, `min_length`, `max_length` and `no_repeat_ngram`.
        """
        self._require_one_model("attention")
        config = self._writer.decoding(SamplingOptions(), **_checked(options, DecodingConfig))
        ((records,),) = _extract(self._source, [image])
        return explain(self._writer, records, config)

    def match(self, image: Photo, captions: str | Sequence[str]) -> float | list[float]:
        """Return how well any caption fits a photo, as `caption-eval --metrics match` scores it.

        A list of captions gives a list.
        """
        texts = list(captions) if isinstance(captions, list | tuple) else [captions]
        if not texts or not all(isinstance(text, str) for text in texts):
            raise InputError(f"match takes a caption or a list of them, not {captions!r:.60}.")
        source, scorer = self._matching
        (features,) = _extract(source, [image])
        scores = scorer([scorer.summary(features)] * len(texts), cast(list[str], texts)).tolist()
        return scores[0] if isinstance(captions, str) else scores

    @property
    def module(self) -> nn.Module:
        """The captioner as plain torch, frozen and in eval mode. Captions come from a fast copy."""
        self._require_one_model("module")
        return self._writer.models[0].network

    @cached_property
    def _matching(self) -> tuple[PhotoSource, MatchScorer]:
        last = self._writer.models[-1]
        model = matching_model([last], [])
        source = self._source if model is last else PhotoSource([model], {}, self._hardware)
        return source, MatchScorer(model, source, self._hardware)

    def _require_one_model(self, wanted: str) -> None:
        if len(self._writer.models) > 1:
            raise InputError(f"Each member of an ensemble has its own {wanted}. Load one of them.")


def load_model(
    model: PathName | Sequence[PathName] | None = None,
    *,
    names: PathName | Sequence[PathName] | None = None,
    weights: Mapping[str, PathName] | None = None,
    precision: str | None = None,
    device: str | None = None,
) -> Model:
    """Load a run's model, `"general"`, `"starter"` or `"hf:USER/REPO"`, with its views.

    Several are an ensemble. By default it is `./run` where that exists, and else `general`.
    `names` are files with a name on each line, which the model may then write and give as tags.
    """
    if not isinstance(weights, Mapping | None):
        raise InputError(f"weights takes a dict from views to files, not {weights!r:.60}.")
    paths = {view: as_paths([path])[0] for view, path in (weights or {}).items()}
    hardware = Hardware.choose(device, precision)
    writer = load_writer(model or default_model(), hardware, read_names(as_paths(names or ())))
    return Model(writer, PhotoSource(writer.models, paths, hardware), hardware)


def _checked(options: Mapping[str, Any], *kinds: type) -> dict[str, Any]:
    """Return the options that are not None, each with its type in these dataclasses."""
    hints = {name: hint for kind in kinds for name, hint in get_type_hints(kind).items()}
    if unknown := options.keys() - hints.keys():
        raise InputError(f"There is no option {min(unknown)}. The options are {', '.join(hints)}.")
    given = {name: value for name, value in options.items() if value is not None}
    return {name: fields.convert(name, value, hints[name]) for name, value in given.items()}


def _batches(source: PhotoSource, images: Any) -> Iterator[list[Features]]:
    """Yield the features of one photo or of several, `BATCH_SIZE` at a time."""
    photos = [images] if is_one_photo(images) else list(images)
    for start in range(0, len(photos), BATCH_SIZE):
        batch = []
        for first in range(start, min(start + BATCH_SIZE, len(photos)), PHOTOS_AT_ONCE):
            batch += _extract(source, photos[first : first + PHOTOS_AT_ONCE], first)
        yield batch


def _extract(source: PhotoSource, photos: Sequence[Photo], start: int = 0) -> list[Features]:
    """Run the views. Photos that have no path are numbered from `start`."""
    extractor = source.extractor
    resizes, decoded = extractor.resizes(extractor.views), []
    for number, photo in enumerate(photos, start):
        name = str(photo) if isinstance(photo, str | PathLike) else f"image {number}"
        try:
            pixels = decode_photo(photo, resizes)
        except UnreadableImage as error:
            raise InputError(f"Cannot use {name}: {error}.") from error
        decoded.append((source.task(ImageFile(Path(name).name, name)), pixels))
    features = []
    for result in extractor.run_decoded(decoded):
        if isinstance(result, Skipped):
            raise InputError(f"Cannot use {result.image}: {result.reason}.")
        features.append(source.features(result))
    return features
