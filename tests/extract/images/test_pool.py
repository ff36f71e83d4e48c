import sys

import pytest
from PIL import Image

from extract.images import pool
from extract.images.decode import Decoded
from extract.images.resize import Resize
from multiview_core.errors import JobError

FRAGILE_WORKER = """
import os, signal
from extract.images import worker
decode = worker.decode_file
def fragile(path, resizes):
    if "crash" in path:
        os.kill(os.getpid(), signal.SIGSEGV)
    if "once" in path and not os.path.exists(path + ".seen"):
        open(path + ".seen", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    if "hang" in path:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        signal.pause()
    if "greedy" in path:
        raise MemoryError
    return decode(path, resizes)
worker.decode_file = fragile
worker.serve()
"""


def decode_all(paths, resize, workers=2):
    return pool.decode_ahead(paths, lambda path: (str(path), [resize]), workers)


def test_an_image_that_kills_its_decoder_costs_only_itself(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(pool, "WORKER_COMMAND", (sys.executable, "-c", FRAGILE_WORKER))
    folder = tmp_path_factory.mktemp("images")
    paths = [folder / f"{n}.png" for n in ("a", "crash", "b", "once", "hang", "greedy", "c")]
    for number, path in enumerate(paths):
        Image.new("RGB", (number + 1, 4)).save(path)
    results = [it for _, it in decode_all(paths, Resize((32, 32)))]
    assert [it.width for it in results if isinstance(it, Decoded)] == [1, 3, 4, 7]
    for number, reason in ((1, "crashed its decoder"), (4, "too long"), (5, "memory")):
        assert reason in str(results[number])


def test_a_worker_reads_a_tiff_above_pillows_own_limit(tmp_path, monkeypatch):
    lowered = "import PIL.Image; PIL.Image.MAX_IMAGE_PIXELS = 10\n" + FRAGILE_WORKER
    monkeypatch.setattr(pool, "WORKER_COMMAND", (sys.executable, "-c", lowered))
    Image.new("RGB", (9, 9)).save(tmp_path / "a.tif")
    [(_, decoded)] = decode_all([tmp_path / "a.tif"], Resize((32, 32)))
    assert decoded.width == 9


def test_prefetching_is_bounded_in_bytes(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    paths = iter([tmp_path / "a.png"] * 100)
    images = decode_all(paths, Resize((2000, 2000)))
    next(images)
    images.close()
    assert len(list(paths)) > 90


def test_in_turns_nothing_is_decoded_while_the_caller_has_images(monkeypatch):
    decoded = []
    monkeypatch.setattr(pool._Pool, "decode", lambda self, path, _: decoded.append(path) or path)
    images = pool.decode_ahead(range(11), lambda number: (str(number), []), 2, first_turn=2)
    seen = [(number, result, len(decoded)) for number, result in images]
    assert seen == [(n, str(n), done) for n, done in enumerate([2] * 2 + [6] * 4 + [11] * 5)]


def test_a_worker_that_cannot_start_is_not_blamed_on_the_images(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "WORKER_COMMAND", (sys.executable, "-c", "import no_such_module"))
    with pytest.raises(JobError, match="no_such_module"):
        list(decode_all([tmp_path / "a.png"], Resize((32, 32))))
