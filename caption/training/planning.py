"""Working out a run from what was asked for: its settings, tokenizer, data and first weights."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from caption.data import CaptionedImage, CaptionFiles
from caption.inputs import ModelInputs
from caption.models.interface import Architecture, Captioner
from caption.saved_model import ModelSpec, SavedModel
from caption.text.kinds import TOKENIZERS
from caption.text.scoring import announce_unspaced
from caption.training.corpus import Corpus
from caption.training.initial import check_store, inherit_settings, initial_network
from caption.training.loading import Loader
from caption.training.presets import PRESETS, choose_preset
from caption.training.settings import Settings, read_config
from caption.training.text import learn_tokenizer, limit_length
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

log = logging.getLogger(__name__)

FEW_VALIDATION_IMAGES = 10


@dataclass(frozen=True)
class TrainingRequest:
    features: Path
    captions: CaptionFiles
    out: Path
    config: str | Path | None = None
    """The name of a preset, or a file of settings."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    init: Path | None = None
    """A saved model to start from."""
    glove: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True, eq=False)
class Plan:
    """What every process works out for itself, before anything is written."""

    preset: str
    settings: Settings
    spec: ModelSpec
    data: dict[str, Any]
    """Hashes of all that the run learns from."""
    training: Loader
    validation: Loader
    network: Captioner


def plan_run(
    request: TrainingRequest,
    stored: Mapping[str, Any] | None,
    device: torch.device,
    fetch_glove: Callable[[], Path],
) -> Plan:
    """Plan a new run, or the rest of the one whose settings are `stored`."""
    preset, chosen = read_config(request.config)
    chosen = chosen | ({"embedding": "glove"} if request.glove else {}) | dict(request.settings)
    # A run that was begun before there were two tokenizers goes on as it began.
    older = stored is not None and "tokenizer" not in stored
    may_fit_length = "max_length" not in chosen and not older
    store, initial = FeatureStore(request.features), _load_initial(request)
    if initial:
        chosen = inherit_settings(initial, chosen)

    # A first reading of the settings finds typos early, and the views that select the images.
    wanted = Settings.over(preset or "small", chosen)
    if older or wanted.words.embedding == "glove":
        chosen = {"tokenizer": "words"} | chosen
    images, *splits = _read_splits(request, store, ModelInputs.choose(store, wanted.inputs).names)
    preset = preset or _default_preset(request, stored, wanted.model, len(splits[0]), device)
    settings = Settings.over(preset, chosen)
    inputs = ModelInputs.choose(store, settings.inputs)
    settings = replace(settings, inputs=inputs.config, model=settings.model.resolved(inputs))
    _check(request, settings)
    if initial:
        check_store(initial, store)

    glove = request.glove
    if glove is None and settings.words.embedding == "glove" and not initial:
        glove = fetch_glove()
    corpora = [Corpus(keys, images, TOKENIZERS[settings.words.tokenizer]) for keys in splits]
    tokenizer, vectors, settings = learn_tokenizer(corpora[0], settings, glove, initial)
    training, validation = (corpus.encoded(tokenizer) for corpus in corpora)
    settings = limit_length(training, settings, preset if may_fit_length else None)
    announce_unspaced(validation.texts)

    spec = ModelSpec(settings.model, inputs, tokenizer, settings.decoding)
    words = [*tokenizer.vocabulary, *map(np.ndarray.tobytes, vectors.values())]
    data = {
        "captions or images": [corpus.digest() for corpus in corpora],
        "features": _features_digest(store, inputs, [*training.keys, *validation.keys]),
        "word vectors": _digest(words),
        "initial weights": initial and initial.fingerprint(),
    }
    loaders = Loader(store, training, spec, device), Loader(store, validation, spec, device)
    torch.default_generator.manual_seed(settings.training.seed)
    return Plan(preset, settings, spec, data, *loaders, initial_network(spec, vectors, initial))


def _load_initial(request: TrainingRequest) -> SavedModel | None:
    if request.init and request.init.resolve() == request.out.resolve():
        raise InputError(f"Training would replace the model {request.init}. Choose another --out.")
    return SavedModel.load(request.init, torch.device("cpu")) if request.init else None


def _read_splits(
    request: TrainingRequest, store: FeatureStore, views: Sequence[str]
) -> tuple[Mapping[str, CaptionedImage], list[str], list[str]]:
    """Return the captions by key, and the keys to train and to validate on."""
    if not (keys := store.keys(views)):
        raise InputError(
            f"No image in {store.path} has all of the views {', '.join(views)}. Finish the "
            "extraction, or choose views with --set views=A,B."
        )
    if partial := max(len(store.table(view).rows) for view in views) - len(keys):
        log.warning("Leaving out %d images that lack one of the views.", partial)
    captions = request.captions.read()
    matched = captions.match(keys)
    training, validation = (captions.split(matched, name) for name in ("train", "val"))
    if not set(training).isdisjoint(validation):
        raise InputError(
            f"Only {len(matched)} image has captions, too few to train on some and validate on "
            f"others: {show_keys(matched)}. The captions are for "
            f"{show_keys(image.name for image in captions.images)}."
        )
    if len(validation) < FEW_VALIDATION_IMAGES:
        log.warning(
            "With only %d validation image(s), CIDEr cannot tell the epochs apart reliably. Of "
            "equal scores the latest is kept.",
            len(validation),
        )
    return matched, training, validation


def _default_preset(
    request: TrainingRequest,
    stored: Mapping[str, Any] | None,
    architecture: Architecture,
    images: int,
    device: torch.device,
) -> str:
    if stored and stored.get("preset") in PRESETS:
        preset, reason = stored["preset"], f"the run in {request.out}"
    elif request.init:
        preset, reason = "finetune", "a saved model"
    else:
        preset, reason = choose_preset(architecture, images, device.type == "cuda")
    log.info("Using the preset %s, for %s. --config chooses another.", preset, reason)
    return preset


def _check(request: TrainingRequest, settings: Settings) -> None:
    words, self_critical = settings.words, settings.self_critical.self_critical_epochs
    if not settings.training.epochs and not (request.init and self_critical):
        raise InputError("epochs=0 is for --init MODEL with self_critical_epochs above 0.")
    if request.glove and words.embedding != "glove":
        raise InputError("--glove conflicts with embedding=random. Leave one of them out.")
    reads_glove = words.embedding == "glove" and (request.glove or not request.init)
    if reads_glove and words.tokenizer != "words":
        raise InputError(
            f"GloVe has vectors for words, and this model's tokenizer is {words.tokenizer}. Train "
            "without it (--set embedding=random), or a new model with --set tokenizer=words."
        )


def _features_digest(store: FeatureStore, inputs: ModelInputs, keys: Sequence[str]) -> str:
    """Hash the recipes and each image's content, which moving or compacting a store keeps."""
    parts: list[str | bytes] = []
    for view in inputs.views:
        parts += [repr(view.recipe), repr(inputs.source_of(view).recipe)]
        parts += [store.table(view.name).column(n, keys).tobytes() for n in ("digest", "regions")]
    return _digest(parts)


def _digest(parts: Sequence[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else part.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:32]
