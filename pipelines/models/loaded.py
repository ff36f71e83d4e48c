"""A saved model, or an ensemble of them, that captions photos from Python."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import cast, overload

from caption.inference.writer import Caption, CaptionWriter, Features, SamplingOptions
from caption.saving.saved_model import SavedModel
from extract.images.decode import UnreadableImage
from extract.images.in_memory import Photo, decode_photo, is_one_photo
from extract.images.listing import ImageFile
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName
from multiview_core.jobs.skipped import Skipped
from multiview_core.speed.hardware import Hardware
from pipelines.models.locating import BUNDLED, default_model, find_models, model_name
from pipelines.models.sources import PhotoSource

log = logging.getLogger(__name__)

BATCH_SIZE = 256
PHOTOS_AT_ONCE = 32
"""Pixels take far more memory than features do."""


def load_writer(models: PathName | Sequence[PathName], hardware: Hardware) -> CaptionWriter:
    paths = find_models(models)
    loaded = [SavedModel.load(path, hardware.device) for path in paths]
    names = (model_name(path) + " (bundled)" * (path in BUNDLED) for path in paths)
    log.info("Using the model %s, on %s.", " + ".join(names), hardware.device)
    return CaptionWriter(loaded, hardware.device, hardware.dtype)


class Model:
    """A loaded model or ensemble with its views, as `load_model` returns it."""

    def __init__(self, writer: CaptionWriter, source: PhotoSource) -> None:
        self._writer, self._source = writer, source

    @overload
    def caption(self, images: Photo, **options: float | None) -> Caption: ...  # type: ignore[overload-overlap]

    @overload
    def caption(self, images: Sequence[Photo], **options: float | None) -> list[Caption]: ...

    def caption(
        self, images: Photo | Sequence[Photo], **options: float | None
    ) -> Caption | list[Caption]:
        """Caption a path, a PIL image, an array, a tensor, a file's bytes or an open file. A list
        of them, or an array or a tensor with four axes, gives a list of captions.

        The options are `caption-images`' flags: `beam`, `n_best`, `length_penalty`, `min_length`,
        `max_length`, `no_repeat_ngram`, `sample`, `temperature`, `top_p` and `seed`. An unreadable
        file raises `InputError`.
        """
        if is_one_photo(images):
            return self.caption(cast(list[Photo], [images]), **options)[0]
        sampling = SamplingOptions.taken_from(options)
        config, captions = self._writer.decoding(sampling, **options), []
        photos = list(cast(Sequence[Photo], images))
        for start in range(0, len(photos), BATCH_SIZE):
            features = []
            for first in range(start, min(start + BATCH_SIZE, len(photos)), PHOTOS_AT_ONCE):
                features += self._features(photos[first : first + PHOTOS_AT_ONCE], first)
            captions += self._writer.write(features, config, sampling)
        return captions

    def _features(self, photos: Sequence[Photo], start: int) -> list[Features]:
        extractor = self._source.extractor
        resizes, decoded = extractor.resizes(extractor.views), []
        for number, photo in enumerate(photos, start):
            name = str(photo) if isinstance(photo, str | PathLike) else f"image {number}"
            try:
                pixels = decode_photo(photo, resizes)
            except UnreadableImage as error:
                raise InputError(f"Cannot caption {name}: {error}.") from error
            decoded.append((self._source.task(ImageFile(Path(name).name, name)), pixels))
        features = []
        for result in extractor.run_decoded(decoded):
            if isinstance(result, Skipped):
                raise InputError(f"Cannot caption {result.image}: {result.reason}.")
            features.append(self._source.features(result))
        return features


def load_model(
    model: PathName | Sequence[PathName] | None = None,
    *,
    weights: Mapping[str, PathName] | None = None,
    precision: str | None = None,
    device: str | None = None,
) -> Model:
    """Load a run's model, `"general"`, `"starter"` or `"hf:USER/REPO"`, with its views.

    Several are an ensemble. By default it is `./run` where that exists, and else `general`.
    """
    paths = {name: Path(path) for name, path in (weights or {}).items()}
    hardware = Hardware.choose(device, precision)
    writer = load_writer(model or default_model(), hardware)
    return Model(writer, PhotoSource(writer.models, paths, hardware))
