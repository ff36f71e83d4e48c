"""How many cores this process may really use."""

import math
import os
from pathlib import Path

from multiview_core.errors import InputError

MOST_WORKERS = 1024


def usable_cores() -> int:
    """Count the cores that affinity and a container's limit allow. `os.cpu_count` ignores both."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    root = Path("/sys/fs/cgroup")
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / n).read_text() for n in names).split())
        except (OSError, ValueError):  # no such cgroup version, or a quota of "max"
            continue
        if quota > 0:
            return max(1, min(cores, math.ceil(quota / period)))
    return cores


def check_workers(workers: int | None) -> None:
    if workers is not None and not 1 <= workers <= MOST_WORKERS:
        raise InputError(f"--workers is {workers:,}, and its limits are 1 and {MOST_WORKERS:,}.")
