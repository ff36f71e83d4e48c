from concurrent.futures import ThreadPoolExecutor

import torch.distributed as dist

from caption.training.distributed import fresh_name


def test_restarted_processes_share_a_new_name_whoever_comes_first():
    store, names = dist.HashStore(), []
    for order in ([0, 1, 2], [2, 1, 0], [1, 0, 2]):
        with ThreadPoolExecutor(3) as pool:
            (name,) = set(pool.map(lambda rank: fresh_name(store, rank, 3), order))
        names.append(name)
    assert len(set(names)) == 3
