"""The architecture `gru`, which adds the first region (the image's summary) to a GRU's states."""

from dataclasses import dataclass

import torch
from torch import nn

from caption.models.interface import Architecture, Captioner, Decoder, Scored


@dataclass(frozen=True)
class GruConfig(Architecture):
    presets, adjustable = ("tiny", "small", "small"), ()
    width: int = 256  # each field is a setting: --set width=128
    word_width: int | None = None

    def resolved(self, inputs):
        return self

    def build(self, widths, tokenizer):
        return GruCaptioner(sum(widths), self.width, self.word_width or self.width, len(tokenizer))


class GruCaptioner(Captioner):
    def __init__(self, feature_width, width, word_width, tokens):
        super().__init__()
        self.image = nn.Linear(feature_width, width)
        self.embedding = nn.Embedding(tokens, word_width)
        self.gru = nn.GRU(word_width, width, batch_first=True)
        self.output = nn.Linear(width, tokens)

    def encode(self, views, maps=None):
        firsts = [view.packing.pad(view.features.float())[:, 0] for view in views]
        return self.image(torch.cat(firsts, dim=1)).float()  # [images, width]

    def score(self, encoded, captions, maps=None):
        image_of = [image for image, lengths in enumerate(captions.lengths) for _ in lengths]
        states = self.gru(self.embedding(captions.inputs))[0] + encoded[image_of, None]
        return Scored(self.output(states.flatten(0, 1)[captions.steps]))

    def start(self, encoded, hypotheses, steps):
        return GruDecoder(self, encoded[:, None])


class GruDecoder(Decoder):
    def __init__(self, network, encoded):  # the state is [images, hypotheses, width]
        self.network, self.encoded, self.state = network, encoded, torch.zeros_like(encoded)

    def advance(self, words):
        state = self.state.expand(*words.shape, -1).flatten(0, 1)[None].contiguous()
        _, state = self.network.gru(self.network.embedding(words.reshape(-1, 1)), state)
        self.state = state[0].unflatten(0, words.shape)
        return self.network.output(self.state + self.encoded).float().log_softmax(dim=-1)

    def reorder(self, parents):
        self.state = self.state.take_along_dim(parents[..., None], dim=1)

    def keep(self, images):
        self.encoded, self.state = self.encoded[images], self.state[images]
