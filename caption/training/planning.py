"""Working out a run from what was asked for: its settings, tokenizer, data and first weights."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from caption.data import CaptionFiles
from caption.models.inputs import ModelInputs
from caption.models.interface import Captioner
from caption.models.names import POINTERS, Names, read_names
from caption.saving.saved_model import ModelSpec, SavedModel
from caption.text.kinds import TOKENIZERS
from caption.text.scoring import announce_unspaced
from caption.training.corpus import Corpus
from caption.training.corrections import move_names
from caption.training.initial import check_store, inherit_settings, initial_network
from caption.training.loading import Loader
from caption.training.names import learn_names
from caption.training.presets import FITTED_LENGTH, PRESETS, choose_preset
from caption.training.sentences import Sentences, TextVectors, read_sentences
from caption.training.settings import Settings, read_config
from caption.training.splits import Splits
from caption.training.text import learn_tokenizer, limit_length
from extract.store.store import FeatureStore
from multiview_core.errors import InputError

log = logging.getLogger(__name__)

FINE_TUNE_BELOW, CORRECT_BELOW = 3000, 100
WORKED_OUT = ("encoder", "added_views", "tokenizer", "max_length")
"""A preset leaves these settings to the data, so a run that resumes keeps what it began with."""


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
    text: Sequence[Path] = ()
    """Files of sentences that have no photo."""
    init_name: str | None = None
    """What the model's card calls `init`."""
    names: Sequence[Path] = ()
    """Files of names that the model can point at."""


@dataclass(frozen=True)
class Suppliers:
    """What a run may need from outside stage two. Each is called only if it is needed."""

    glove: Callable[[], Path]
    text_vectors: TextVectors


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
    validates_on_corrections: bool = False

    def describe_data(self) -> str:
        """Say what the run trains on, such as "300 images with 1,500 captions"."""
        corpus, sentences = self.training.corpus, self.training.sentences
        alone = len(sentences.rows.keys() & set(corpus.keys)) if sentences else 0
        images = f"{len(corpus) - alone:,} images with {len(corpus.texts) - alone:,} captions"
        return " and ".join(
            [images] * (alone < len(corpus)) + [f"{alone:,} sentences"] * bool(alone)
        )


def plan_run(
    request: TrainingRequest,
    stored: Mapping[str, Any] | None,
    device: torch.device,
    suppliers: Suppliers,
    initial: SavedModel | None = None,
) -> Plan:
    """Plan a new run, or the rest of the one whose settings are `stored`.

    `initial` takes the place of the model that the request starts from.
    """
    store, initial = FeatureStore(request.features), initial or _load_initial(request)
    texts, given_names = read_sentences(request.text), read_names(request.names)
    preset, chosen, splits = _choose(request, stored, store, initial, texts, device)
    settings = Settings.over(preset, chosen)
    inputs = ModelInputs.choose(store, settings.inputs)
    settings = replace(settings, inputs=inputs.config, model=settings.model.resolved(inputs))
    points = bool(given_names or (initial and initial.spec.names.texts))
    _check(request, settings, points)
    if initial:
        check_store(initial, store)
    elif not stored:
        inputs.require_independence()

    glove = request.glove
    if glove is None and settings.words.embedding == "glove" and not initial:
        glove = suppliers.glove()
    kind = TOKENIZERS[settings.words.tokenizer]
    corpora = [Corpus(keys, splits.images, kind) for keys in (splits.training, splits.validation)]
    tokenizer, vectors, settings = learn_tokenizer(
        corpora[0], settings, glove, initial, POINTERS if points else 0
    )
    training, validation = (corpus.encoded(tokenizer) for corpus in corpora)
    named, asked = _asked(request)
    fixed = named not in (None, *FITTED_LENGTH) or "max_length" in asked or _resumes(stored, preset)
    settings = limit_length(training, settings, None if fixed else preset)
    announce_unspaced(validation.texts)

    spec, sentences = ModelSpec(settings.model, inputs, tokenizer, settings.decoding), None
    if points:
        embed = partial(suppliers.text_vectors, inputs.views[0])
        learnt = corpora[0].counts if initial and settings.training.epochs else {}
        spec = replace(spec, names=learn_names(given_names, learnt, initial, embed))
    corrected = []
    if points and settings.words.move_names and splits.training_photos:
        # Rows marked `train` validate where no others can. They are corrections all the same.
        corrected = [key for key in splits.validation if splits.images[key].split == "train"]
        keys = splits.training[: splits.training_photos] + corrected
        captions = {key: splits.images[key].captions[0] for key in keys}
        spec = replace(spec, names=_moved(spec, store, captions))
    if texts:
        sentences = Sentences(texts, settings.sentences, store, inputs, suppliers.text_vectors)
    rows = store.table(inputs.names[0]).rows
    photos = [key for key in (*training.keys, *validation.keys) if key in rows]
    words: list[str | bytes] = [*tokenizer.vocabulary, *map(np.ndarray.tobytes, vectors.values())]
    words += spec.names.texts
    data = {
        "captions or images": [corpus.digest() for corpus in corpora],
        "features": _features_digest(store, inputs, photos),
        "word vectors": _digest(words),
        "initial weights": initial and initial.fingerprint(),
    }
    first, second = (
        Loader(store, corpus, spec, device, sentences) for corpus in (training, validation)
    )
    torch.default_generator.manual_seed(settings.training.seed)
    network = initial_network(spec, vectors, initial)
    return Plan(preset, settings, spec, data, first, second, network, bool(corrected))


def _moved(spec: ModelSpec, store: FeatureStore, captions: Mapping[str, str]) -> Names:
    view = spec.inputs.views[0]
    summaries = [spec.inputs.regions(view, store.read(key, view.name))[0][0] for key in captions]
    return move_names(spec.names, np.stack(summaries), list(captions.values()), spec.tokenizer)


def _choose(
    request: TrainingRequest,
    stored: Mapping[str, Any] | None,
    store: FeatureStore,
    initial: SavedModel | None,
    texts: Sequence[str],
    device: torch.device,
) -> tuple[str, dict[str, Any], Splits]:
    """Return the preset, the settings that are laid over it, and the data that they select."""
    preset, asked = _asked(request)
    chosen = inherit_settings(initial, asked) if initial else asked
    # A first reading of the settings finds typos early, and the views that select the images.
    wanted = Settings.over(preset or "small", chosen)
    if wanted.words.embedding == "glove":
        chosen = {"tokenizer": "words"} | chosen
    views = ModelInputs.choose(store, wanted.inputs).names
    splits = Splits.read(request.captions, texts, store, views)
    if texts or request.names:
        chosen = {"image_summary": True} | chosen
    if not splits.training_photos and "summary_only" not in asked:
        chosen["summary_only"] = chosen["image_summary"]
    if not (initial or texts or stored) and len(splits.training) < FINE_TUNE_BELOW:
        log.info(
            "%s photos are few to learn a language from. On everyday photos, fine-tuning does far "
            "better: caption-pipeline PHOTOS --captions FILE --init general --out NEW",
            f"{len(splits.training):,}",
        )
    preset = preset or _default_preset(request, stored, initial, wanted, splits, device)
    if stored and _resumes(stored, preset):
        kept = stored.keys() & wanted.flat().keys() & set(WORKED_OUT)
        if "max_length" not in asked:  # the initial model's may have been raised to fit
            chosen.pop("max_length", None)
        chosen = {name: stored[name] for name in kept} | chosen
    return preset, chosen, splits


def _asked(request: TrainingRequest) -> tuple[str | None, dict[str, Any]]:
    """Return the preset and the settings that the user named."""
    preset, asked = read_config(request.config)
    return preset, asked | ({"embedding": "glove"} if request.glove else {}) | {**request.settings}


def _resumes(stored: Mapping[str, Any] | None, preset: str) -> bool:
    return stored is not None and stored.get("preset") == preset


def _load_initial(request: TrainingRequest) -> SavedModel | None:
    if request.init and request.init.resolve() == request.out.resolve():
        raise InputError(f"Training would replace the model {request.init}. Choose another --out.")
    return SavedModel.load(request.init, torch.device("cpu")) if request.init else None


def _default_preset(
    request: TrainingRequest,
    stored: Mapping[str, Any] | None,
    initial: SavedModel | None,
    wanted: Settings,
    splits: Splits,
    device: torch.device,
) -> str:
    images = len(splits.training)
    if stored and stored.get("preset") in PRESETS:
        preset, reason = stored["preset"], f"the run in {request.out}"
    elif initial and initial.spec.names.texts and images < CORRECT_BELOW:
        preset, reason = "correct", f"a model with names and only {images} training images"
    elif initial:
        preset, reason = "finetune", "a saved model"
    else:
        preset, reason = choose_preset(wanted.model, images, device.type == "cuda")
    log.info("Using the preset %s, for %s. --config chooses another.", preset, reason)
    return preset


def _check(request: TrainingRequest, settings: Settings, points: bool) -> None:
    words, self_critical = settings.words, settings.self_critical.self_critical_epochs
    if not settings.training.epochs and not (request.init and self_critical):
        raise InputError("epochs=0 is for --init MODEL with self_critical_epochs above 0.")
    if (request.text or settings.inputs.summary_only) and settings.model.needs_grid:
        raise InputError("This architecture reads only grids, which --text and summary_only lack.")
    if request.text and not settings.inputs.image_summary:
        raise InputError("--text needs a model that reads the summary: image_summary=true.")
    if points and not (settings.model.points and settings.inputs.image_summary):
        raise InputError("--names needs architecture=transformer and image_summary=true.")
    if points and words.tokenizer != "subwords":
        raise InputError("--names needs a model that can spell any name: tokenizer=subwords.")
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
        source = store.primary if store.mode == "amv" else view.name
        parts += [repr(store.info(name).recipe.to_json()) for name in (view.name, source)]
        parts += [store.table(view.name).column(n, keys).tobytes() for n in ("digest", "regions")]
    return _digest(parts)


def _digest(parts: Sequence[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else part.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:32]
