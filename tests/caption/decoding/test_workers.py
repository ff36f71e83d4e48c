import threading

import pytest
import torch
from torch import nn

from caption.decoding import workers

pytestmark = pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")


@pytest.fixture(autouse=True)
def six_threads(monkeypatch):
    monkeypatch.setattr(workers, "FEWEST_IMAGES", 2)
    before = torch.get_num_threads()
    torch.set_num_threads(6)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("images", "share"), [(3, 6), (5, 3), (7, 2), (11, 2), (13, 1)])
def test_workers_share_the_threads_equally_and_keep_the_order(images, share):
    found = workers.parallel_map(
        lambda part: [(n, torch.get_num_threads()) for n in part], range(images)
    )
    assert found == [(n, share) for n in range(images)]
    later = []
    (thread := threading.Thread(target=lambda: later.append(torch.get_num_threads()))).start()
    thread.join()
    assert [torch.get_num_threads(), *later] == [6, 6]


def test_an_error_stops_the_other_workers_and_spoils_no_later_batch():
    layer, started, ended = nn.Identity(), threading.Event(), threading.Event()

    def work(part):
        if 0 in part:
            started.wait()
            raise KeyboardInterrupt
        try:
            while True:
                layer(started.set())
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        workers.parallel_map(work, range(4))
    assert ended.is_set()
    assert workers.parallel_map(lambda part: list(map(layer, part)), range(4)) == [0, 1, 2, 3]
