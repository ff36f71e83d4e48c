import random

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

from caption.metrics import measure
from caption.metrics.statistics import Difference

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


def test_bleu_equals_pycocoevalcaps_on_a_resample_and_on_each_image(systems):
    references, weak, _ = systems
    drawn = np.random.default_rng(0).integers(IMAGES, size=IMAGES)
    wanted = {n: list(map(" ".join, references[i])) for n, i in enumerate(drawn)}
    written = {n: [" ".join(weak[i])] for n, i in enumerate(drawn)}
    whole, each = Bleu(4).compute_score(wanted, written, verbose=0)
    found = measure(weak, references, ["BLEU-4"])["BLEU-4"]
    assert found.formula(found.counts[drawn].sum(axis=0)) == pytest.approx(100 * whole[3])
    assert found.per_image[drawn] == pytest.approx(100 * np.array(each[3]))


def test_an_interval_is_paired_and_as_wide_as_the_standard_error_says(systems):
    references, *captions = systems
    weak, strong = (measure(it, references, ["CIDEr"])["CIDEr"] for it in captions)
    assert Difference.between(weak, weak) == Difference(0, 0, 0)
    found, gaps = Difference.between(strong, weak), strong.per_image - weak.per_image
    assert 0 < found.low < found.difference < found.high
    assert found.difference == pytest.approx(gaps.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * gaps.std() / IMAGES**0.5, rel=0.05)


def test_a_difference_that_is_only_smoothing_is_not_significant():
    references = [[list("abcde")]] * 9
    short, long = (
        measure([list(text)] * 9, references, ["BLEU-4"])["BLEU-4"] for text in ("vwxyz", "uvwxyz")
    )
    assert Difference.between(short, long).low > 0
    assert not Difference.between(short, long).significant
