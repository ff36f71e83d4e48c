"""The standard work of the captioner's benchmarks: the paper's single-view model, with seeded
weights and features."""

from pathlib import Path

import numpy as np

from caption.decoding.rules import DecodingConfig
from caption.models.inputs import InputConfig, ModelInputs
from caption.models.transformer import TransformerConfig
from caption.saving.saved_model import ModelSpec, SavedModel
from caption.text.words import Words
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions

REGIONS, FEATURES, WORDS, BEAM, STEPS = 100, 2048, 9487, 3, 16
CONFIG = TransformerConfig("single")
VIEW = ViewInfo("random", Recipe(imported=True, width=FEATURES))
TOKENIZER = Words(f"w{number}" for number in range(WORDS))
DECODING = DecodingConfig(BEAM, min_length=STEPS - 1, max_length=STEPS - 1)
"""The last step writes the end."""
SPEC = ModelSpec(CONFIG, ModelInputs(InputConfig((VIEW.name,)), (VIEW,), None), TOKENIZER, DECODING)


def model() -> SavedModel:
    return SavedModel(Path("standard"), SPEC, SPEC.build().eval())


def records(count: int) -> list[Record]:
    generator = np.random.default_rng(0)
    features = (generator.standard_normal((REGIONS, FEATURES), np.float32) for _ in range(count))
    return [Record(f"{n}.jpg", Regions(x.clip(min=0)).rounded()) for n, x in enumerate(features)]


def gflop(words: float, projection: bool = True, lstm: bool = True) -> float:
    """Of the linear layers, to encode an image once and predict that many words."""
    width, ratio = CONFIG.width, CONFIG.feedforward_ratio
    blocks = CONFIG.encoder_blocks * (4 + 2 * ratio) + CONFIG.decoder_blocks * 2
    per_region = projection * FEATURES * width + blocks * width**2
    per_word = CONFIG.decoder_blocks * (6 + 2 * ratio) * width**2 + width * len(TOKENIZER)
    per_word += lstm * 4 * width * (width + (CONFIG.word_width or width))
    return 2 * (REGIONS * per_region + words * per_word) / 1e9
