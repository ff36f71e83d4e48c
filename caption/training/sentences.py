"""Training on sentences that have no photo.

A text tower puts a sentence near the summaries of the photos that it describes, so its vector can
stand in for such a photo, as that photo's only region. The two kinds of vector lie in clouds of
their own (Liang et al., 2022). So the sentences' cloud is moved onto the photos', and noise covers
the distance that is left (Nukrai et al., 2022).
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from caption.models.inputs import ModelInputs
from caption.text.scripts import LETTERS, normalize
from extract.store.manifest import ViewInfo
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.text import read_text
from multiview_core.settings import checks

log = logging.getLogger(__name__)

MOST_PHOTOS, FEW_PHOTOS = 2000, 20
"""The photos' cloud is measured on at most the first number, and needs at least the second."""

TextVectors = Callable[[ViewInfo, Sequence[str]], np.ndarray]


@dataclass(frozen=True)
class SentenceConfig:
    text_noise: float = 1.5
    """The length of the noise on a sentence's vector, which is at distance 1 from the centre."""
    summary_share: float = 0.25
    """The share of photos that are shown by their summary alone, as sentences are."""

    def __post_init__(self) -> None:
        checks.at_least(self, 0, "text_noise")
        checks.fraction(self, "summary_share")


def read_sentences(paths: Sequence[Path]) -> list[str]:
    """Return the distinct lines of the files that have a word."""
    sentences: list[str] = []
    for path in paths:
        found = [normalize(line) for line in read_text(path).splitlines() if LETTERS.search(line)]
        if not found:
            raise InputError(f"{path} has no sentence. --text takes a file with one on each line.")
        sentences += found
    return list(dict.fromkeys(sentences))


class Sentences:
    """The stand-ins for the sentences' photos. A sentence's key is one that no photo can have."""

    def __init__(
        self,
        texts: Sequence[str],
        config: SentenceConfig,
        store: FeatureStore,
        inputs: ModelInputs,
        text_vectors: TextVectors,
    ) -> None:
        self.config, self.rows = config, {self.key(text): row for row, text in enumerate(texts)}
        photos = store.keys(inputs.names)
        photos = photos[:: -(-len(photos) // MOST_PHOTOS)]
        if len(photos) < FEW_PHOTOS:
            raise InputError(
                f"--text needs at least {FEW_PHOTOS} photos in {store.path}, to learn where their "
                f"features lie, and it has {len(photos)}. They need no captions."
            )
        self._clouds = {}
        for view in inputs.views:
            vectors = text_vectors(view, texts)
            summaries = np.stack([store.read(key, view.name).regions.summary for key in photos])  # type: ignore[misc]
            self._clouds[view.name] = vectors, _Cloud.of(vectors).centre, _Cloud.of(summaries)

    @staticmethod
    def key(text: str) -> str:
        return f"\0{text}"

    def records(self, key: str, seed: Sequence[int]) -> Mapping[str, Record]:
        """Return a sentence's stand-in for each view. Without a seed, it gets no noise."""
        row, records = self.rows[key], {}
        generator = np.random.default_rng([*seed, row])
        for view, (vectors, centre, photos) in self._clouds.items():
            offset = _unit(_unit(vectors[row]) - centre)
            if seed:
                noise = _unit(generator.standard_normal(len(offset)))
                offset = _unit(offset + self.config.text_noise * noise)
            vector = _unit(photos.centre + photos.radius * offset) * photos.length
            summary = vector.astype(np.float16)
            records[view] = Record(key, Regions(summary[None], summary=summary))
        return records

    def by_summary(self, keys: Sequence[str], seed: Sequence[int], rows: slice) -> np.ndarray:
        """Tell which of a batch's `rows`, with these keys, are shown by their summary alone."""
        draws = np.random.default_rng(seed).random(rows.start + len(keys))[rows.start :]
        share = self.config.summary_share if seed else 0
        return (draws < share) | [key in self.rows for key in keys]


@dataclass(frozen=True)
class _Cloud:
    """The mean length of some vectors, and the centre and the spread of their directions."""

    length: float
    centre: np.ndarray
    radius: float

    @classmethod
    def of(cls, vectors: np.ndarray) -> "_Cloud":
        sample = vectors[:: -(-len(vectors) // 20_000)].astype(np.float32)
        centre = _unit(sample).mean(axis=0)
        radius = max(1 - float(centre @ centre), 1e-6) ** 0.5
        return cls(float(np.linalg.norm(sample, axis=1).mean()), centre, radius)


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
