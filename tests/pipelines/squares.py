"""Five photos of squares, and a tiny model that tells them apart, for tests of outputs."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from extract.images import decode, pool
from tests.support import grid_data, lines, run, sets

NAMES = [f"{letter}.bmp" for letter in "abcde"]
COLOURS, BROKEN = range(6), 6
SIZES = "--backbones", "pixels", "--image-size", "pixels=32", "--grid-size", "pixels=4"


def draw(path, kind):
    """All of these files have one size and one modification time, even the broken one."""
    pixels = np.full((32, 48, 3), 20 + 180 * (kind // 3 % 2), np.uint8)
    pixels[:20, 8:32] = 255 * np.eye(3)[kind % 3]
    Image.fromarray(pixels).save(path)
    if kind == BROKEN:
        Path(path).write_bytes(bytes(Path(path).stat().st_size))
    os.utime(path, (1e9, 1e9))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    grid_data(folder := tmp_path_factory.mktemp("squares"))
    data = "--features", folder / "features", "--captions", folder / "captions.jsonl"
    run("caption-train", *data, "--out", folder / "run", *sets(epochs=8))
    return folder / "run"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, model):
    """Five photos, and decoding in this process, which saves starting a worker for each job."""
    monkeypatch.chdir(tmp_path)
    Path("run").symlink_to(model)
    Path("images").mkdir()
    for kind, name in enumerate(NAMES):
        draw(f"images/{name}", kind)

    def decode_here(self, path, resizes):
        try:
            return decode.decode_file(path, resizes)
        except decode.UnreadableImage as error:
            return error

    monkeypatch.setattr(pool._Pool, "decode", decode_here)


def fresh():
    return lines(run("caption-images", status=None).stdout)
