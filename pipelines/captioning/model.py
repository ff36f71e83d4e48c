"""A saved model, or an ensemble of them, that captions photos from Python."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import overload

from PIL import Image

from caption.captioning import Caption, CaptionWriter, Features, SamplingOptions
from caption.saved_model import SavedModel
from extract.images.decode import UnreadableImage, decode_file, decode_image
from extract.images.listing import ImageFile
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName
from multiview_core.jobs.skipped import Skipped
from multiview_core.speed.hardware import Hardware
from pipelines.captioning.sources import PhotoSource
from pipelines.default_model import default_model
from pipelines.model_names import BUNDLED, find_models

log = logging.getLogger(__name__)

BATCH_SIZE = 256
PHOTOS_AT_ONCE = 32
"""Pixels take far more memory than features do."""

Photo = PathName | Image.Image


def load_writer(models: PathName | Sequence[PathName], hardware: Hardware) -> CaptionWriter:
    paths = find_models(models)
    loaded = [SavedModel.load(path, hardware.device) for path in paths]
    names = (f"{path.name} (bundled)" if path in BUNDLED else str(path) for path in paths)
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
        """Caption a path or a PIL image. A list of them gives a list of captions.

        The options are `caption-images`' flags: `beam`, `n_best`, `length_penalty`, `min_length`,
        `max_length`, `no_repeat_ngram`, `sample`, `temperature`, `top_p` and `seed`. An unreadable
        file raises `InputError`.
        """
        if isinstance(images, str | PathLike | Image.Image):
            return self.caption([images], **options)[0]
        sampling = SamplingOptions.taken_from(options)
        config, photos, captions = self._writer.decoding(sampling, **options), list(images), []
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
            if not isinstance(photo, str | PathLike | Image.Image):
                raise TypeError("caption() takes paths or PIL images; see PIL.Image.fromarray")
            name = f"image {number}" if isinstance(photo, Image.Image) else str(photo)
            try:
                if isinstance(photo, Image.Image):
                    pixels = decode_image(photo, resizes)
                else:
                    pixels = decode_file(name, resizes)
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
    """Load a run's model, `"general"` or `"starter"`, with its views. Several are an ensemble.

    By default it is `./run` where that exists, and else `general`.
    """
    paths = {name: Path(path) for name, path in (weights or {}).items()}
    hardware = Hardware.choose(device, precision)
    writer = load_writer(model or default_model(weights=weights), hardware)
    return Model(writer, PhotoSource(writer.models, paths, hardware))
