"""The standard model written with torch's stock modules: the baseline, and the judge of outputs.

Shapes: N captions, each with its own copy of its image; R regions; T steps; V tokens.
Inside, time comes first: with `batch_first`, torch's attention is many times slower at sampling.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.standard import BEAM, CONFIG, FEATURES, STEPS, TOKENIZER
from caption.models.interface import Captioner
from multiview_core.speed import onednn

PADDING = -100
_RENAMED = {
    "projections.0": "projection",
    "word_order.": "",
    "encoder.": "transformer.encoder.layers.",
    "decoder.": "transformer.decoder.layers.",
    "attentions.0": "self_attn",
    "self_attention": "self_attn",
    "guided_attention": "multihead_attn",
    "attn.output": "attn.out_proj",
    "query.": "in_proj_",
    "feedforward.expand": "linear1",
    "feedforward.contract": "linear2",
    "attention_norm": "norm1",
    "self_norm": "norm1",
    "guided_norm": "norm2",
}


def stock_tensors(ours: dict[str, Tensor]) -> dict[str, Tensor]:
    """Our weights, or their gradients, under the stock modules' names."""
    tensors = {}
    for name, tensor in ours.items():
        if ".key_value." in name:
            continue
        if ".query." in name:
            tensor = torch.cat([tensor, ours[name.replace("query", "key_value")]])
        name = name.replace("feedforward_norm", "norm2" if name.startswith("encoder") else "norm3")
        for old, new in _RENAMED.items():
            name = name.replace(old, new)
        tensors[name] = tensor
    return tensors


class Plain(nn.Module):
    def __init__(self, ours: Captioner) -> None:
        """With a copy of our weights."""
        super().__init__()
        width, word_width = CONFIG.width, ours.embedding.embedding_dim
        self.projection = nn.Linear(FEATURES, width)
        self.embedding = nn.Embedding(len(TOKENIZER), word_width, padding_idx=TOKENIZER.unknown)
        self.lstm = nn.LSTM(word_width, width)
        layer = nn.TransformerEncoderLayer(width, CONFIG.heads)  # torch's defaults are the paper's
        encoder = nn.TransformerEncoder(layer, CONFIG.encoder_blocks, enable_nested_tensor=False)
        self.transformer = nn.Transformer(custom_encoder=encoder)
        self.transformer.decoder.norm = None
        self.output = nn.Linear(width, len(TOKENIZER))
        self.load_state_dict(stock_tensors(ours.state_dict()))

    def encode(self, features: Tensor) -> Tensor:
        """[R, N, width], from [N, R, features]."""
        regions = features.transpose(0, 1).contiguous().float()
        return self.transformer.encoder(self.projection(regions))

    def decode(self, memory: Tensor, words: Tensor) -> Tensor:
        """[T, N, width], from words [N, T]."""
        # A CPU has a low-precision LSTM only if it has bf16 instructions.
        with torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu") and onednn.has_bf16()):
            y = self.lstm(self.embedding(words.T))[0]
        mask = nn.Transformer.generate_square_subsequent_mask(words.shape[1])
        return self.transformer.decoder(y, memory, mask, tgt_is_causal=True)

    def teach(self, memory: Tensor, captions: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Logits [N, T, V], and the padded targets [N, T]."""
        targets = pad_sequence(list(map(torch.tensor, captions)), True, PADDING)
        inputs = nn.functional.pad(targets[:, :-1].clamp(min=0), (1, 0), value=TOKENIZER.boundary)
        return self.output(self.decode(memory, inputs).transpose(0, 1).contiguous()), targets

    def next_word(self, memory: Tensor, words: Tensor) -> Tensor:
        """Log-probabilities [N, V]. With no cache, the whole prefix is read again."""
        scores = self.output(self.decode(memory, words)[-1]).float().log_softmax(-1)
        scores[:, TOKENIZER.unknown] = -torch.inf
        return scores

    def search(self, memory: Tensor) -> list[int]:
        """The standard beam search, for one image [R, 1, width]."""
        words, totals = torch.tensor([[TOKENIZER.boundary]]), torch.zeros(1)
        for _ in range(STEPS - 1):
            scores = self.next_word(memory.repeat(1, len(words), 1), words) + totals[:, None]
            scores[:, TOKENIZER.boundary] = -torch.inf
            totals, choices = scores.flatten().topk(BEAM)
            parents, latest = torch.unravel_index(choices, scores.shape)
            words = torch.cat([words[parents], latest[:, None]], dim=1)
        scores = self.next_word(memory.repeat(1, BEAM, 1), words) + totals[:, None]
        ends = scores[:, TOKENIZER.boundary] >= scores.flatten().topk(BEAM).values[-1]
        best = (
            scores[:, TOKENIZER.boundary].masked_fill(~ends, -torch.inf) if ends.any() else totals
        )
        return words[best.argmax(), 1:].tolist()
