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

from caption.data import CaptionedImage, CaptionFiles
from caption.inputs import ModelInputs
from caption.models.interface import Architecture, Captioner
from caption.saved_model import ModelSpec, SavedModel, architecture_name
from caption.text.kinds import TOKENIZERS
from caption.text.scoring import announce_unspaced
from caption.training.corpus import Corpus
from caption.training.distributed import ProcessGroup
from caption.training.loading import Loader
from caption.training.presets import FITTED_LENGTH, PRESETS, choose_preset
from caption.training.run_folder import RunFolder, describe_environment
from caption.training.settings import Settings, read_config
from caption.training.text import Vectors, fit_length, learn_tokenizer, warn_if_cut
from caption.training.trainer import Trainer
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
    length_given = "max_length" in chosen
    store = FeatureStore(request.features)
    if request.init and request.init.resolve() == request.out.resolve():
        raise InputError(f"Training would replace the model {request.init}. Choose another --out.")
    initial = SavedModel.load(request.init, torch.device("cpu")) if request.init else None
    if initial:
        chosen = _inherit(initial, chosen)

    # A first reading of the settings finds typos early, and the views that select the images.
    wanted = Settings.over(preset or "small", chosen)
    # A run that was begun before there were two tokenizers goes on as it began.
    older = stored is not None and "tokenizer" not in stored
    if older or wanted.words.embedding == "glove":
        chosen = {"tokenizer": "words"} | chosen
    images, *splits = _read_splits(request, store, ModelInputs.choose(store, wanted.inputs).names)
    if preset is None:
        preset = _default_preset(request, stored, wanted.model, len(splits[0]), device)
    settings = Settings.over(preset, chosen)
    inputs = ModelInputs.choose(store, settings.inputs)
    settings = replace(settings, inputs=inputs.config, model=settings.model.resolved(inputs))
    _check(request, settings, store, initial)

    glove = request.glove
    if glove is None and settings.words.embedding == "glove" and not initial:
        glove = fetch_glove()
    kind = TOKENIZERS[settings.words.tokenizer]
    training, validation = (Corpus(keys, images, kind) for keys in splits)
    tokenizer, vectors, settings = learn_tokenizer(training, settings, glove, initial)
    corpora = training.encoded(tokenizer), validation.encoded(tokenizer)
    lengths = corpora[0].lengths()
    if preset in FITTED_LENGTH and not length_given and not older:
        fitted = max(
            fit_length(lengths), settings.decoding.max_length, PRESETS[preset]["max_length"]
        )
        settings = replace(settings, decoding=replace(settings.decoding, max_length=fitted))
    warn_if_cut(lengths, settings.decoding.max_length)
    announce_unspaced(validation.texts)
    spec = ModelSpec(settings.model, inputs, tokenizer, settings.decoding)
    data = {
        "captions or images": [training.digest(), validation.digest()],
        "features": _features_digest(store, inputs, [*training.keys, *validation.keys]),
        "word vectors": _digest(
            [*tokenizer.vocabulary, *map(np.ndarray.tobytes, vectors.values())]
        ),
        "initial weights": initial and initial.fingerprint(),
    }
    loaders = [Loader(store, corpus, spec, device) for corpus in corpora]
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
    counts = len(corpus), len(corpus.texts), len(plan.validation.corpus)
    device = plan.training.device
    log.info(
        "Training on %s images with %s captions, validating on %s. Views: %s. %s %s, "
        "%.1f million parameters, on %s.",
        *(f"{count:,}" for count in counts),
        *(", ".join(plan.spec.inputs.names), f"{len(corpus.tokenizer.vocabulary):,}"),
        corpus.tokenizer.kind,
        sum(p.numel() for p in network.parameters()) / 1e6,
        device if processes.size == 1 else f"{device.type} in {processes.size} processes",
    )
    if batch_size < processes.size:
        log.warning(
            "batch_size (%d) is the total of all %d processes, so some have no image. Raise it.",
            *(batch_size, processes.size),
        )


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


def _inherit(initial: SavedModel, chosen: Mapping[str, Any]) -> dict[str, Any]:
    spec = initial.spec
    architecture = {"architecture": architecture_name(spec.architecture)}
    inherited = architecture | asdict(spec.architecture) | asdict(spec.inputs.config)  # type: ignore[call-overload]
    inherited["tokenizer"] = spec.tokenizer.kind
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
    words = settings.words
    if words.embedding == "glove" and words.tokenizer != "words" and (request.glove or not initial):
        raise InputError(
            f"GloVe has vectors for words, and this model's tokenizer is {words.tokenizer}. Train "
            "without it (--set embedding=random), or a new model with --set tokenizer=words."
        )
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
        table[spec.tokenizer.numbers[word]] = torch.from_numpy(vector)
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
