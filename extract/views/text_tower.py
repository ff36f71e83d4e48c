"""The text tower of a model such as SigLIP or CLIP, which puts sentences beside its photos."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
from torch import Tensor, nn

from extract.views.base import ViewRequest
from extract.views.feature_map import GridView
from multiview_core.files.text import read_json
from multiview_core.speed.conversion import Converter, speed_up
from multiview_core.speed.hardware import Hardware, autocast, upload
from multiview_core.weights.hub import hub_file

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
SENTENCES_PER_THREAD = 8


class TowerView(GridView):
    """A backbone from the hub, whose checkpoint may hold a text tower as well."""

    request: ViewRequest
    repository: str
    has_text_tower = True

    def tokenizer_files(self) -> list[Path]:
        """Return the files from beside the weights, or else from the hub."""
        beside = [self.weights.path.with_name(name) for name in TOKENIZER_FILES]
        if all(path.exists() for path in beside):
            return beside
        flag = f"--weights {self.name}=FOLDER, a copy of the whole repository"
        return [hub_file(self.repository, [name], self.name, flag) for name in TOKENIZER_FILES]

    def text_tower(self, hardware: Hardware) -> Callable[[Sequence[str]], np.ndarray]:
        if not self.has_text_tower:
            return super().text_tower(hardware)
        from extract.views.transformers_model import build_model  # slow, and only needed for text

        tokenizer_files = self.tokenizer_files()
        towers = build_model(self.request, self.architecture["config"], self.weights).base_model
        converter = Converter(hardware.device, self.precision(hardware), **self.conversion)
        return TextTower(self.name, tokenizer_files, towers, converter)


class _Network(nn.Module):
    def __init__(self, towers: Any) -> None:
        super().__init__()
        del towers.vision_model
        self.towers = towers
        # A view's summary comes before CLIP's projection into the space that the towers share.
        projection = getattr(towers, "visual_projection", None)
        self.to_summary = None if projection is None else projection.weight.pinverse().T

    def forward(self, tokens: Tensor) -> Tensor:
        vectors = self.towers.get_text_features(input_ids=tokens).pooler_output.float()
        return vectors if self.to_summary is None else vectors @ self.to_summary


class TextTower:
    def __init__(
        self, view: str, tokenizer_files: Sequence[Path], towers: Any, converter: Converter
    ) -> None:
        length = towers.config.text_config.max_position_embeddings
        self._tokenizer = _read_tokenizer(tokenizer_files, length)
        plain, self._device = _Network(towers.to(converter.device)), converter.device
        probe = self._tokens(["a dog"])
        self._network = speed_up(
            f"The text tower of {view}", plain, converter, lambda network: network(probe)
        )
        self._dtype = torch.float32 if self._network is plain else converter.float_type

    @torch.inference_mode()
    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        """Return a vector for each sentence, in the space of the view's summaries."""
        size = SENTENCES_PER_THREAD * torch.get_num_threads() if self._device.type == "cpu" else 256
        with autocast(self._device, self._dtype):
            vectors = list(map(self._network, self._tokens(sentences).split(size)))
        return torch.cat(vectors).float().cpu().numpy()

    def _tokens(self, sentences: Sequence[str]) -> Tensor:
        encoded = self._tokenizer.encode_batch([sentence.lower() for sentence in sentences])
        return upload(torch.tensor([encoding.ids for encoding in encoded]), self._device)


def _read_tokenizer(files: Sequence[Path], length: int) -> tokenizers.Tokenizer:
    """SigLIP reads its result off the last position, so every sentence is padded in full."""
    model, settings = files
    tokenizer = tokenizers.Tokenizer.from_file(str(model))
    padding = read_json(settings)["pad_token"]
    padding = padding["content"] if isinstance(padding, dict) else padding
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding), length=length)
    tokenizer.enable_truncation(length)
    return tokenizer
