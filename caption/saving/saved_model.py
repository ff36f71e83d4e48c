"""A model on disk: `model.json` and `model.safetensors`. Loading one can run no code."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from caption.decoding.rules import DecodingConfig
from caption.models.inputs import InputConfig, ModelInputs
from caption.models.interface import Architecture, Captioner
from caption.models.names import POINTERS, Names
from caption.saving.architectures import ARCHITECTURES, find_architecture
from caption.text.kinds import TOKENIZERS
from caption.text.tokenizer import Tokenizer
from extract.store.manifest import ViewInfo
from multiview_core.errors import InputError
from multiview_core.files.atomic import write_bytes, write_json
from multiview_core.files.text import read_json, read_versioned
from multiview_core.settings import fields
from multiview_core.weights.unfilled import unfilled

FORMAT_VERSION = 3
NAME_VECTORS = "name_vectors"
SPEC_NAME, WEIGHTS_NAME = "model.json", "model.safetensors"
PATHS_NAME = "view-paths.json"
"""The full names of views that are named by an absolute path. It is no part of a shared model."""


def architecture_name(architecture: Architecture) -> str:
    return next(name for name, kind in ARCHITECTURES.items() if type(architecture) is kind)


def public_names(inputs: ModelInputs) -> dict[str, str]:
    """Map each view's name that is an absolute path, such as `run:/home/me/a`, to `run:./a`."""
    public: dict[str, str] = {}
    names = dict.fromkeys([*inputs.names, *(inputs.source_of(view).name for view in inputs.views)])
    for name in names:
        if found := re.fullmatch(r"(\w+):([/~].*)", name):
            short = f"{found[1]}:./{Path(found[2]).name}"
            while short in (*names, *public.values()):
                short += "+"
            public[name] = short
    return public


@dataclass(frozen=True)
class ModelSpec:
    """All of a model but its weights."""

    architecture: Architecture
    inputs: ModelInputs
    tokenizer: Tokenizer
    decoding: DecodingConfig
    """The settings that the model was validated with, which are its defaults."""
    names: Names = field(default_factory=Names)
    """Their vectors are kept with the weights, so `read` leaves those out."""

    def build(self) -> Captioner:
        widths = [view.width for view in self.inputs.views]
        network = self.architecture.build(widths, self.tokenizer)
        if self.names.texts:
            network.register_buffer(NAME_VECTORS, self.names.vectors.clone())
        return network

    def write(self, folder: Path) -> None:
        if public := public_names(self.inputs):
            write_json(folder / PATHS_NAME, {short: name for name, short in public.items()})
        inputs = self.inputs.renamed(public)
        content = {
            "format_version": FORMAT_VERSION,
            "architecture": architecture_name(self.architecture),
            "settings": asdict(self.architecture),  # type: ignore[call-overload]
            "inputs": asdict(inputs.config),
            "decoding": asdict(self.decoding),
            "views": [view.to_json() for view in inputs.views],
            "box_source": inputs.box_source and inputs.box_source.to_json(),
            "tokenizer": self.tokenizer.kind,
            "vocabulary": self.tokenizer.vocabulary,
            "names": list(self.names.texts),
        }
        write_json(folder / SPEC_NAME, content)

    @classmethod
    def read(cls, folder: Path) -> "ModelSpec":
        path = folder / SPEC_NAME
        if not path.is_file():
            what = f"has no {SPEC_NAME}" if folder.exists() else "does not exist"
            raise InputError(
                f"{folder} is not a model: it {what}. Name a folder that training wrote, such as "
                "work/run, or general or starter."
            )
        content = _migrated(read_versioned(path, FORMAT_VERSION))
        full_names = read_json(folder / PATHS_NAME) if (folder / PATHS_NAME).exists() else {}
        architecture = find_architecture(str(content.get("architecture")))
        try:
            if (kind := content["tokenizer"]) not in TOKENIZERS:
                raise InputError(f"This release has no tokenizer {kind}.")
            source = content["box_source"]
            inputs = ModelInputs(
                fields.build(InputConfig, content["inputs"]),
                tuple(ViewInfo.from_json(view, path) for view in content["views"]),
                source and ViewInfo.from_json(source, path),
            ).renamed(full_names)
            names = [*map(str, content["names"])]
            return cls(
                fields.build(architecture, content["settings"]),
                inputs,
                TOKENIZERS[kind](map(str, content["vocabulary"]), POINTERS if names else 0),
                fields.build(DecodingConfig, content["decoding"]),
                Names(names),
            )
        except InputError as error:
            raise InputError(f"{path} is damaged, or from a later release. {error}") from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}).") from error


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Bring `model.json` to the current format. Format 2 added the tokenizer, and 3 the names."""
    if content["format_version"] < 2:
        content = content | {"tokenizer": "words"}
    if content["format_version"] < 3:
        content = content | {"names": []}
    return content


@dataclass(frozen=True, eq=False)
class SavedModel:
    path: Path
    spec: ModelSpec
    network: Captioner

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "SavedModel":
        spec = ModelSpec.read(folder)
        path = folder / WEIGHTS_NAME
        if not path.exists():
            raise InputError(
                f"{folder} has no {WEIGHTS_NAME}. Its training has not finished an epoch: run "
                "caption-train again to continue it."
            )
        tensors = {name: tensor.float() for name, tensor in read_tensors(path)[0].items()}
        if count := len(spec.names.texts):
            vectors = tensors.get(NAME_VECTORS, torch.zeros(0)).to(torch.int8)
            if count < POINTERS or vectors.shape != (count, spec.inputs.views[0].width):
                raise InputError(f"{path} lacks vectors for the {count:,} names of {SPEC_NAME}.")
            spec = replace(spec, names=Names(spec.names.texts, vectors))
            tensors[NAME_VECTORS] = vectors
        with unfilled():
            network = spec.build()
        try:
            network.load_state_dict(tensors, assign=True)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            raise InputError(f"{path} does not fit {SPEC_NAME}: {detail}") from error
        return cls(folder, spec, network.to(device).eval().requires_grad_(False))

    def fingerprint(self) -> str:
        """Return a hash of the vocabulary, names and weights, which identifies the model."""
        names = self.spec.names
        entries = [*self.spec.tokenizer.vocabulary, *names.texts, *sorted(names.favoured)]
        digest = hashlib.sha256("\0".join(entries).encode(errors="replace"))
        for _, tensor in sorted(self.network.state_dict().items()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    on_cpu = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(on_cpu, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            names = file.keys()
            # Copies, since mapped tensors would hold on to a file that training replaces.
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is cut short, damaged or unreadable ({error}).") from error
