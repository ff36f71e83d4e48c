"""Setting a run up: the work of `caption-train` before its first step."""

import hashlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from caption.data import CaptionFiles
from caption.inputs import ModelInputs
from caption.models.interface import Architecture, Captioner
from caption.saved_model import ModelSpec, SavedModel, architecture_name
from caption.text.glove import read_glove
from caption.text.vocabulary import Vocabulary
from caption.training.corpus import Corpus
from caption.training.distributed import ProcessGroup
from caption.training.loading import Loader
from caption.training.presets import PRESETS, choose_preset
from caption.training.run_folder import RunFolder, describe_environment
from caption.training.settings import Settings, read_config
from caption.training.trainer import Trainer
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

log = logging.getLogger(__name__)

FEW_VALIDATION_IMAGES = 10

Vectors = dict[str, np.ndarray]


@dataclass(frozen=True)
class TrainingRequest:
    features: Path
    captions: CaptionFiles
    out: Path
    config: str | Path | None = None
    """A preset or a file."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    init: Path | None = None
    """A saved model to start from."""
    glove: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True, eq=False)
class _Plan:
    """What every process works out for itself, before anything is written."""

    preset: str
    settings: Settings
    spec: ModelSpec
    data: dict[str, Any]
    """Hashes of all that the run learns from."""
    training: Loader
    validation: Loader


def train(
    request: TrainingRequest,
    device: torch.device,
    dtype: torch.dtype,
    fetch_glove: Callable[[], Path],
    processes: ProcessGroup,
) -> dict[str, Any]:
    """Train or resume, and give the best epoch's metrics. `fetch_glove` stands in for `--glove`."""
    folder = RunFolder(request.out)
    stored = None if request.overwrite else processes.lead(folder.stored_config)
    with processes.together():
        plan, network = _prepare(request, stored, device, fetch_glove)
    config = {"preset": plan.preset, **plan.settings.flat()}
    _require_same(processes, config | plan.data | {"device": device.type, "precision": dtype})
    environment = describe_environment(device, dtype, processes.size)
    with ExitStack() as stack:
        with processes.together():
            if processes.leads:
                stack.enter_context(folder.held())
                folder.begin(config, plan.data, plan.spec, environment, overwrite=request.overwrite)
        _announce(plan, network, processes)
        trainer = Trainer(
            network.to(device),
            plan.settings,
            plan.training,
            plan.validation,
            folder,
            dtype,
            processes,
        )
        started = time.monotonic()
        best = trainer.run().best
    assert best is not None
    seconds, images = time.monotonic() - started, trainer.images_seen
    summary = {"trained": images, "seconds": seconds, "per_second": images / max(seconds, 1e-9)}
    summary["data_wait"] = trainer.seconds_waited / max(trainer.seconds_in_steps, 1e-9)
    log.info(
        "%sThe best model, from epoch %d with a validation CIDEr of %.1f, is in %s.",
        f"Trained for {seconds:,.0f} s, at {summary['per_second']:.1f} images a second. "
        * bool(images),
        *(best["epoch"], best["CIDEr"], request.out),
        extra={"event": "summary", "fields": summary | {"best": best}},
    )
    return best


def _prepare(
    request: TrainingRequest,
    stored: Mapping[str, Any] | None,
    device: torch.device,
    fetch_glove: Callable[[], Path],
) -> tuple[_Plan, Captioner]:
    preset, chosen = read_config(request.config)
    chosen = chosen | ({"embedding": "glove"} if request.glove else {}) | dict(request.settings)
    store = FeatureStore(request.features)
    if request.init and request.init.resolve() == request.out.resolve():
        raise InputError(f"Training would replace the model {request.init}. Choose another --out.")
    initial = SavedModel.load(request.init, torch.device("cpu")) if request.init else None
    if initial:
        chosen = _inherit(initial, chosen)

    # A first reading of the settings finds typos early, and the views that select the images.
    wanted = Settings.over(preset or "small", chosen)
    views = ModelInputs.choose(store, wanted.inputs).names
    training, validation = _read_corpora(request, store, views)
    if preset is None:
        preset = _default_preset(request, stored, wanted.model, len(training), device)
    settings = Settings.over(preset, chosen)
    inputs = ModelInputs.choose(store, settings.inputs)
    settings = replace(settings, inputs=inputs.config, model=settings.model.resolved(inputs))
    _check(request, settings, store, initial)

    glove = request.glove
    if glove is None and settings.words.embedding == "glove" and not initial:
        glove = fetch_glove()
    vocabulary, vectors, settings = _choose_words(training, settings, glove, initial)
    spec = ModelSpec(settings.model, inputs, vocabulary, settings.decoding)
    data = {
        "captions or images": [training.digest(), validation.digest()],
        "features": _features_digest(store, inputs, [*training.keys, *validation.keys]),
        "word vectors": _digest([*vocabulary.words, *map(np.ndarray.tobytes, vectors.values())]),
        "initial weights": initial and initial.fingerprint(),
    }
    loaders = [Loader(store, c.numbered(vocabulary), spec, device) for c in (training, validation)]
    torch.manual_seed(settings.training.seed)
    return _Plan(preset, settings, spec, data, *loaders), _initialise(spec, vectors, initial)


def _require_same(processes: ProcessGroup, own: Mapping[str, Any]) -> None:
    first, *others = processes.gather(own)
    for rank, other in enumerate(others, 1):
        if differing := [name for name, value in first.items() if other.get(name) != value]:
            raise InputError(
                f"Processes 0 and {rank} differ in: {', '.join(differing)}. Give every node the "
                "same command, and the same store and captions."
            )


def _announce(plan: _Plan, network: Captioner, processes: ProcessGroup) -> None:
    corpus, batch_size = plan.training.corpus, plan.settings.training.batch_size
    counts = len(corpus), corpus.captions, len(plan.validation.corpus)
    device = plan.training.device
    log.info(
        "Training on %s images with %s captions, validating on %s. Views: %s. %s words, "
        "%.1f million parameters, on %s.",
        *(f"{count:,}" for count in counts),
        *(", ".join(plan.spec.inputs.names), f"{len(plan.spec.vocabulary.words):,}"),
        sum(p.numel() for p in network.parameters()) / 1e6,
        device if processes.size == 1 else f"{device.type} in {processes.size} processes",
    )
    if batch_size < processes.size:
        log.warning(
            "batch_size (%d) is the total of all %d processes, so some have no image. Raise it.",
            *(batch_size, processes.size),
        )


def _read_corpora(
    request: TrainingRequest, store: FeatureStore, views: Sequence[str]
) -> tuple[Corpus, Corpus]:
    if not (keys := store.keys(views)):
        raise InputError(
            f"No image in {store.path} has all of the views {', '.join(views)}. Finish the "
            "extraction, or choose views with --set views=A,B."
        )
    if partial := max(len(store.table(view).rows) for view in views) - len(keys):
        log.warning("Leaving out %d images that lack one of the views.", partial)
    captions = request.captions.read()
    matched = captions.match(keys)
    training, validation = (Corpus(captions.split(matched, n), matched) for n in ("train", "val"))
    if not set(training.keys).isdisjoint(validation.keys):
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
    return training, validation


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


def _inherit(initial: SavedModel, chosen: Mapping[str, Any]) -> dict[str, Any]:
    spec = initial.spec
    architecture = {"architecture": architecture_name(spec.architecture)}
    inherited = architecture | asdict(spec.architecture) | asdict(spec.inputs.config)  # type: ignore[call-overload]
    same = chosen.items() >= architecture.items() or "architecture" not in chosen
    asked = Settings.of({**inherited, **chosen}).flat() if same else chosen
    for name, value in inherited.items():  # the architecture is the first
        if asked[name] != value and name not in (*spec.architecture.adjustable, "max_regions"):
            raise InputError(f"{initial.path} has {name}={value}, which --init cannot change.")
    return {**inherited, **asdict(spec.decoding), **chosen}


def _check(
    request: TrainingRequest, settings: Settings, store: FeatureStore, initial: SavedModel | None
) -> None:
    if not settings.training.epochs and not (
        initial and settings.self_critical.self_critical_epochs
    ):
        raise InputError("epochs=0 is for --init MODEL with self_critical_epochs above 0.")
    if request.glove and settings.words.embedding != "glove":
        raise InputError("--glove conflicts with embedding=random. Leave one of them out.")
    if initial:
        _check_store(initial, store)


def _check_store(initial: SavedModel, store: FeatureStore) -> None:
    inputs = initial.spec.inputs
    for view in inputs.views:
        if reason := inputs.mismatch(store, view):
            mode = "amv" if inputs.box_source else "umv"
            names = ",".join(dict.fromkeys([inputs.source_of(inputs.views[0]).name, *inputs.names]))
            raise InputError(
                f"{initial.path} cannot read the store {store.path}: {reason}. Make a store as the "
                f"model's was made: extract-features --backbones {names} --mode {mode} --out NEW"
            )


def _choose_words(
    corpus: Corpus, settings: Settings, glove: Path | None, initial: SavedModel | None
) -> tuple[Vocabulary, Vectors, Settings]:
    """The vocabulary, GloVe's vectors for its new words, and the settings with their width."""
    known = initial.spec.vocabulary.words if initial else []
    # Self-critical training alone would never sample a new word, so it adds none.
    frequent = corpus.frequent_words(settings.words.min_count) if settings.training.epochs else []
    taken = set(known)
    words = [word for word in frequent if word not in taken]
    vectors: Vectors = {}
    if glove:
        vectors, width = read_glove(glove, words)
        log.info("GloVe (%d-d) has %d of %d words.", width, len(vectors), len(words))
        if initial and width != settings.model.word_width:
            raise InputError(
                f"{glove} has vectors of width {width}, and {initial.path} was not trained with "
                "such vectors. Leave --glove out."
            )
        if settings.words.glove_words_only:
            words = [word for word in words if word in vectors]
        settings = replace(settings, model=replace(settings.model, word_width=width))  # type: ignore[type-var]
    if not known and not words:
        raise InputError(
            f"No word is in the training captions {settings.words.min_count} times"
            f"{' and in GloVe' if glove else ''}. Use --set min_count=1, or --config tiny."
        )
    if initial:
        log.info("Adding %d words to the %d of %s.", len(words), len(known), initial.path)
    return Vocabulary(known + words), vectors, settings


@torch.no_grad()
def _initialise(spec: ModelSpec, vectors: Vectors, initial: SavedModel | None) -> Captioner:
    network = spec.build()
    table = network.embedding.weight
    if initial:
        table.mul_(initial.network.embedding.weight.std() / table.std())
        for name, old in initial.network.state_dict().items():
            # Only tensors with a row for each word have grown, and old words keep their rows.
            new = network.state_dict()[name]
            if new.data_ptr() != table.data_ptr() and len(new) > len(old):
                new[len(old) :] = old.mean(dim=0)
            new[: len(old)] = old
    elif vectors:
        table.mul_(float(np.stack(list(vectors.values())).std()))
    for word, vector in vectors.items():
        table[spec.vocabulary.numbers[word]] = torch.from_numpy(vector)
    return network


def _features_digest(store: FeatureStore, inputs: ModelInputs, keys: Sequence[str]) -> str:
    """Of the recipes and of each image's content, which moving or compacting a store keeps."""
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
