"""Images of more than 8 bits, written by another library, against the picture that they hold."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from extract.images.decode import UnreadableImage, decode_image, open_upright, read_file
from extract.images.listing import list_images
from extract.images.resize import Resize
from extract.store.record import content_hash

tifffile = pytest.importorskip("tifffile")

GREY = np.linspace(0, 1, 32 * 48).reshape(32, 48)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
PLANES = {"planarconfig": "separate", "photometric": "rgb"}


def assert_shows(image, picture):
    assert np.abs(np.asarray(image) - 255 * np.atleast_3d(picture)).max() <= 6


def changed(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("values", "options", "picture"),
    [
        ((GREY * 65535).astype("u2"), {}, GREY),
        ((GREY * 30000).astype("u2"), {}, GREY * 30000 / 65535),
        ((GREY * 1023).astype("u2"), {}, GREY),
        ((GREY * 4095).astype(">u2"), {"compression": "zlib"}, GREY),
        ((7000 + GREY * 900).astype("u2"), {}, GREY),
        (changed(GREY * 4095, (-1, -1), 65535).astype("u2"), {}, GREY),
        ((GREY * 65535).astype("u2"), {"photometric": "miniswhite"}, 1 - GREY),
        ((GREY * 2000 - 1000).astype("i2"), {}, GREY),
        ((GREY * 32767).astype("i2"), {}, GREY),
        ((GREY * 2000 - 1000).astype(">i2"), {"compression": "zlib"}, GREY),
        ((GREY * 2e6 - 1e6).astype(">i4"), {"compression": "zlib"}, GREY),
        (GREY.astype(">f4"), {"compression": "zlib"}, GREY),
        (
            changed(GREY * 400 + 100, 1, -9999).astype("f4"),
            {"extratags": [(42113, "s", 0, "-9999")]},
            changed(GREY, 1, 0),
        ),
        ((GREY * 255 - 128).astype("i1"), {}, GREY),
        ((GREY * 4e9).astype("u4"), {}, GREY),
        ((GREY * 25 - 25).astype("f4"), {}, GREY),
        (changed(GREY, (-1, -1), 1.02).astype("f4"), {}, GREY),
        (changed(GREY, (0, 0), np.nan).astype("f4"), {}, GREY),
        ((COLOUR * 65535).astype("u2"), {}, COLOUR),
        ((COLOUR * 1023).astype("u2"), {}, COLOUR),
        ((COLOUR * 3000).astype(">u2"), {}, COLOUR),
        ((COLOUR * 3000).astype(">u2"), {"compression": "zlib"}, COLOUR),
        ((COLOUR * 65535).astype("u2").transpose(2, 0, 1), PLANES, COLOUR),
        ((COLOUR * 4095).astype(">u2").transpose(2, 0, 1), PLANES, COLOUR),
        (
            (COLOUR * 65535).astype("u2").transpose(2, 0, 1),
            PLANES | {"compression": "zlib"},
            COLOUR,
        ),
    ],
)
def test_a_tiff_shows_its_picture(tmp_path, values, options, picture):
    tifffile.imwrite(
        tmp_path / "x.tif", values, byteorder=values.dtype.str[0].replace("|", "<"), **options
    )
    assert_shows(open_upright(tmp_path / "x.tif"), picture)


@pytest.mark.parametrize(("picture", "kind"), [(GREY, 0), (COLOUR, 2), (GREY, 4)])
def test_a_png_of_12_bits_in_16(tmp_path, picture, kind):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + zlib.crc32(name + data).to_bytes(4)

    values = np.dstack([picture * 4095, *[np.full_like(GREY, 65535)] * (kind == 4)])  # with alpha
    rows = b"".join(b"\0" + row.tobytes() for row in values.astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 48, 32, 16, kind, 0, 0, 0))
    content = (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    (tmp_path / "x.png").write_bytes(content)
    assert_shows(open_upright(tmp_path / "x.png"), picture)
    assert read_file(tmp_path / "x.png")[1].digest != content_hash(content)  # as it was when black


def test_an_image_in_memory_is_stretched_too():
    image = Image.fromarray((GREY * 25 - 25).astype("f4"))
    assert_shows(*decode_image(image, [Resize((48, 32))]).pixels.values(), GREY)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (COLOUR.astype("f4"), "3 band.s. of 32-bit floating-point"),
        (GREY.astype("f8"), "1 band.s. of 64-bit floating-point"),
        (np.zeros((8, 8, 5), "u2"), "5 band.s. of 16-bit unsigned"),
    ],
)
def test_samples_that_cannot_be_read_are_named(tmp_path, values, reason):
    tifffile.imwrite(tmp_path / "x.tif", values, photometric="minisblack", planarconfig="contig")
    with pytest.raises(UnreadableImage, match=reason):
        open_upright(tmp_path / "x.tif")


@pytest.mark.parametrize("name", ["scan.dcm", "a.TGA", "sky.fits", "b.exr"])
def test_pictures_of_other_formats_are_listed_with_the_reason(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(200))
    (image,) = list_images([tmp_path])
    with pytest.raises(UnreadableImage, match="files are not supported"):
        open_upright(image.path)


@pytest.mark.parametrize("rate", [1000, 200], ids=["lossless", "lossy"])
@pytest.mark.parametrize("white", [65535, 16000])
@pytest.mark.parametrize("alpha", [[], [np.full(GREY.shape, 65535)]], ids=["opaque", "alpha"])
def test_white_stays_white_in_16_bit_jpeg_2000(tmp_path, rate, white, alpha):
    cv2 = pytest.importorskip("cv2")
    picture = (3 * COLOUR - 1).clip(0, 1)
    values = np.dstack([picture[..., ::-1] * white, *alpha]).astype("u2")
    cv2.imwrite(str(tmp_path / "a.jp2"), values, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, rate])
    assert_shows(open_upright(tmp_path / "a.jp2"), picture)
