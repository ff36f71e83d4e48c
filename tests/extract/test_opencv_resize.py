import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from extract.images.resize import MIN_SIDE, Resize

RESIZE = Resize(600, 1000, "opencv-bilinear", reduced_decoding=False)


def noise(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


def resized(resize, pixels):
    image = Image.fromarray(pixels)
    return resize.apply(image, resize.target(*image.size))


@pytest.mark.parametrize(
    ("width", "height", "scale"),
    [
        (640, 427, 600 / 427),
        (427, 640, 600 / 427),
        (1600, 500, 1000 / 1600),
        (800, 600, 1),
        (1601, 1200, 0.5),  # 800.5 rounds down, to even
        (1603, 1200, 0.5),
        (1234, 740, 1000 / 1234),  # the long side would be 1000.54
        (1232, 739, 600 / 739),  # 1000.27 rounds to the limit, so the short side rules
        (3, 2, 300),
    ],
)
def test_matches_opencv(width, height, scale):
    cv2 = pytest.importorskip("cv2")
    pixels = noise(width, height)
    expected = cv2.resize(pixels.astype(np.float32), None, fx=scale, fy=scale)
    found = resized(RESIZE, pixels)
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    assert np.abs(found - expected).max() < 0.05  # OpenCV rounds its positions to float32
    assert RESIZE.scales(width, height) == (scale, scale)


def test_an_exact_shape_matches_opencv():
    cv2 = pytest.importorskip("cv2")
    pixels = noise(90, 70)
    found = resized(Resize((40, 100), method="opencv-bilinear"), pixels)
    assert np.abs(found - cv2.resize(pixels.astype(np.float32), (40, 100))).max() < 0.05


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 1)])
def test_slivers_keep_their_colour(size):
    found = resized(RESIZE, np.asarray(Image.new("RGB", size, (9, 99, 199))))
    assert np.allclose(found, (9, 99, 199))


@given(st.integers(1, 20_000), st.integers(1, 20_000))
def test_any_size_stays_within_the_limits(width, height):
    short, long = sorted(RESIZE.target(width, height))
    assert MIN_SIDE <= short <= 600 and long <= 1000
    assert short == 600 or long == 1000
