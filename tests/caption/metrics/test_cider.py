import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from caption.metrics.cider import CiderD
from caption.text.scoring import tokenize
from tests.caption.coco_oracle import real_captions, tables


def expected(candidates, references):
    return Cider().compute_score(*tables(candidates, references))[1]


def test_by_hand():
    # "a" is in both images and weighs nothing. Two words have only two of the four n-gram lengths.
    cider = CiderD([[["a", "dog"]], [["a", "cat"]]])
    scores = cider.score([["a", "dog"], ["dog"], ["a", "dog"], ["a"], []], [0, 0, 1, 0, 0])
    assert scores == pytest.approx([5, 2.5 * np.exp(-1 / 72), 0, 0, 0])


# Few words, so that n-grams repeat; 4 and 5 are in no reference.
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, 5), max_size=9),
            st.lists(st.lists(st.integers(0, 3), max_size=9), min_size=1, max_size=4),
        ),
        min_size=1,
        max_size=6,
    ).filter(lambda images: any(any(references) for _, references in images))
)
def test_equals_pycocoevalcap(images):
    candidates, references = zip(*images, strict=True)
    scores = CiderD(references).score(candidates, range(len(images)))
    np.testing.assert_allclose(scores, expected(candidates, references), rtol=0, atol=1e-9)


def test_a_word_repeated_more_often_than_a_byte_counts():
    candidates, references = [[1] * 290, [2]], [[[1] * 300], [[2, 3]]]
    scores = CiderD(references).score(candidates, [0, 1])
    np.testing.assert_allclose(scores, expected(candidates, references), rtol=0, atol=1e-9)


def test_several_candidates_per_image_in_any_order():
    random = np.random.default_rng(0)
    references = [[random.integers(9, size=8).tolist() for _ in range(3)] for _ in range(300)]
    samples = random.integers(12, size=(5, 300, 7))
    wanted = np.concatenate([expected(sample, references) for sample in samples])
    order = random.permutation(1500)
    scores = CiderD(references).score(samples.reshape(1500, 7)[order], order % 300)
    np.testing.assert_allclose(scores, wanted[order], rtol=0, atol=1e-9)


def test_equals_pycocoevalcap_on_real_captions(shared):
    images = list(real_captions(shared, "coco").values())[:1200]
    candidates = [tokenize(image[0]) for image in images]
    references = [[tokenize(caption) for caption in image[1:]] for image in images]
    scores = CiderD(references).score(candidates, range(len(images)))
    np.testing.assert_allclose(scores, expected(candidates, references), rtol=0, atol=1e-9)


def test_a_single_image_scores_zero_with_a_warning(caplog):
    assert CiderD([[["a", "dog"]]]).score([["a", "dog"]], [0]) == [0]
    assert "single image" in caplog.text
