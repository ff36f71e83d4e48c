import random

import numpy as np
import pytest

from benchmarks.quality.bootstrap import ImageStatistics, difference
from caption.metrics import score

IMAGES = 60


def sentence(generator):
    return generator.choices("abcd", k=generator.randint(5, 11))


@pytest.fixture(scope="module")
def systems():
    """References, random captions, and captions that copy a reference for every other image."""
    generator = random.Random(0)
    references = [[sentence(generator) for _ in range(3)] for _ in range(IMAGES)]
    weak = [sentence(generator) for _ in references]
    return references, weak, [references[i][0] if i % 2 else weak[i] for i in range(IMAGES)]


def test_scores_equal_pycocoevalcaps_on_the_whole_split_and_on_a_resample(systems):
    references, weak, _ = systems
    drawn = np.random.default_rng(0).integers(IMAGES, size=IMAGES)
    draws = np.vstack([np.ones(IMAGES), np.bincount(drawn, minlength=IMAGES)])
    found = ImageStatistics.of(weak, references).scores(draws)
    whole = score(weak, references, ["BLEU-4", "CIDEr"])
    assert {name: values[0] for name, values in found.items()} == pytest.approx(whole)
    again = score([weak[i] for i in drawn], [references[i] for i in drawn], ["BLEU-4"])
    assert found["BLEU-4"][1] == pytest.approx(again["BLEU-4"])


def test_an_interval_is_paired_and_as_wide_as_the_standard_error_says(systems):
    references, *captions = systems
    weak, strong = (ImageStatistics.of(it, references) for it in captions)
    assert set(difference(weak, weak).values()) == {(0, 0, 0)}
    gap, low, high = difference(strong, weak)["CIDEr"]
    gaps = strong.columns[:, 0] - weak.columns[:, 0]
    assert 0 < low < gap < high and gap == pytest.approx(gaps.mean())
    assert high - low == pytest.approx(2 * 1.96 * gaps.std() / IMAGES**0.5, rel=0.05)
