import io
import os
import struct
import subprocess
import sys
import warnings
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from extract.images.decode import UnreadableImage, decode_file, open_upright
from extract.images.resize import Resize


def photo(width=48, height=32):
    """Four flat quarters, so that every turn and flip shows."""
    quarters = np.array([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [230, 230, 230]]], "u1")
    return Image.fromarray(quarters).resize((width, height), Image.Resampling.NEAREST)


def assert_looks_like(image, expected, tolerance=12):
    assert (image.mode, image.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(image, float) - np.asarray(expected, float)).mean() < tolerance


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"])
def test_formats_are_read_by_content(tmp_path, format):
    pillow_heif.register_heif_opener()
    photo().save(tmp_path / "x.jpg", format)
    assert_looks_like(open_upright(tmp_path / "x.jpg"), photo())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_photo_once(tmp_path, format, orientation):
    pillow_heif.register_heif_opener()
    tagged = photo()
    tagged.getexif()[0x0112] = orientation
    tagged.save(tmp_path / "x", format, exif=tagged.getexif().tobytes())
    expected = ImageOps.exif_transpose(tagged)
    assert_looks_like(open_upright(tmp_path / "x"), expected)
    decoded = decode_file(str(tmp_path / "x"), [Resize((32, 32))])
    assert (decoded.width, decoded.height) == expected.size


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("L", (8, 8), 90), "JPEG", (90, 90, 90)),
        (Image.new("RGB", (8, 8), (0, 0, 255)).convert("P"), "PNG", (0, 0, 255)),
        (Image.new("I;16", (8, 8), 100 * 257), "PNG", (100, 100, 100)),
        (Image.new("I;16B", (8, 8), 100 * 257), "TIFF", (100, 100, 100)),
        (Image.new("F", (8, 8), 0.5), "TIFF", (128, 128, 128)),
        (Image.new("1", (8, 8), 1), "PNG", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "GIF", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", (127, 127, 127)),
    ],
)
def test_modes_look_as_a_viewer_shows_them(tmp_path, image, format, colour):
    image.save(tmp_path / "x", format)
    assert_looks_like(open_upright(tmp_path / "x"), Image.new("RGB", (8, 8), colour), 2)


def test_an_animation_gives_its_first_frame(tmp_path):
    photo().save(tmp_path / "x.gif", save_all=True, append_images=[Image.new("RGB", (48, 32))])
    assert_looks_like(open_upright(tmp_path / "x.gif"), photo())


def encoded(format, image=None, **options):
    file = io.BytesIO()
    (image or photo()).save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        encoded("JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7fgarbage"),
        encoded("JPEG", exif=b"Exif\0\0not a header"),
        encoded("JPEG", photo().convert("CMYK"), icc_profile=b"not a profile"),
        b"\xff\xd8\xff\xe2\x00\x0eICC_PROFILE\0" + encoded("JPEG")[2:],
        encoded("PNG", icc_profile=b"profile").replace(b"ICC Profile", b"ICC Profilf"),
    ],
)
def test_broken_metadata_does_not_cost_sound_pixels(tmp_path, content):
    (tmp_path / "x").write_bytes(content)
    assert_looks_like(open_upright(tmp_path / "x"), photo())


def huge_png_header():
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    return (
        encoded("PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded("PNG")[33:]
    )


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", "b")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (encoded("JPEG", photo(400, 400))[:-900], "truncated"),
        (encoded("PNG", photo(400, 400))[:-300], "truncated"),
        (zipped(), "not an image"),
        (huge_png_header(), "20000×20000 pixels are above the limit"),
    ],
    ids=["empty", "cut-jpeg", "cut-png", "zip", "huge"],
)
def test_bad_files_give_their_reason(tmp_path, content, reason):
    (tmp_path / "x.jpg").write_bytes(content)
    with pytest.raises(UnreadableImage, match=reason):
        open_upright(tmp_path / "x.jpg")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "HEIF"])
def test_a_photo_above_the_programs_own_limit_is_read(tmp_path, monkeypatch, format):
    pillow_heif.register_heif_opener()
    photo().save(tmp_path / "x", format)
    expected = photo()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_looks_like(open_upright(tmp_path / "x"), expected)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_tiff_above_the_programs_own_limit_names_that_limit(tmp_path, monkeypatch):
    photo().save(tmp_path / "x.tif")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(UnreadableImage, match="MAX_IMAGE_PIXELS"):
        open_upright(tmp_path / "x.tif")


def test_decoding_in_threads_silences_no_warning(tmp_path):
    photo(800, 800).save(tmp_path / "x.png")
    recording = warnings.catch_warnings(record=True, action="always")
    with recording as caught, ThreadPoolExecutor(4) as threads:
        for _ in threads.map(open_upright, [tmp_path / "x.png"] * 16):
            warnings.warn("of the host", stacklevel=1)
    assert len(caught) == 16


HOST = """
import sys, pillow_heif
from PIL import Image
def settings():
    return Image.MAX_IMAGE_PIXELS, "HEIF" in Image.OPEN, pillow_heif.options.THUMBNAILS
before = settings()
from extract.images.decode import open_upright
assert open_upright(sys.argv[1]).size == (48, 32) and settings() == before
"""


def test_decoding_a_heic_changes_no_setting_of_pillow(tmp_path):
    pillow_heif.from_pillow(photo()).save(tmp_path / "x.heic")
    subprocess.run([sys.executable, "-c", HOST, tmp_path / "x.heic"], check=True)


def test_a_file_above_the_limit_is_not_read(tmp_path):
    with (tmp_path / "x.jpg").open("wb") as file:
        file.truncate((2 << 30) + 1)
    with pytest.raises(UnreadableImage, match="limit of 2 GiB"):
        open_upright(tmp_path / "x.jpg")


def test_a_named_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "x.jpg")
    with pytest.raises(UnreadableImage, match="not a regular file"):
        open_upright(tmp_path / "x.jpg")


def test_a_views_pixels_do_not_depend_on_the_other_views(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (150, 200, 3), "u1")
    image = Image.fromarray(noise).resize((2000, 1500))
    image.getexif()[0x0112] = 6
    image.save(path := str(tmp_path / "x.jpg"), exif=image.getexif())
    resizes = [Resize((64, 64)), Resize(900, 1500), Resize((64, 64), reduced_decoding=False)]
    together = decode_file(path, resizes)
    assert (together.width, together.height) == (1500, 2000)
    for resize in resizes:
        assert np.array_equal(together.pixels[resize], decode_file(path, [resize]).pixels[resize])
    reduced, _, whole = (together.pixels[resize].astype(int) for resize in resizes)
    assert 0 < np.abs(reduced - whole).mean() < 1
