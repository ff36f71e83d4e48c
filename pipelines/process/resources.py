"""Settings for a whole process, which commands make and functions of the Python API never do."""

import ctypes
import os
import platform

from multiview_core.jobs.cores import usable_cores

_MALLOPT = {
    "trim_threshold": (-1, 512 << 20),
    "top_pad": (-2, 64 << 20),  # or a thread's heap is unmapped as soon as it is empty
    "mmap_threshold": (-3, 32 << 20),  # the most that glibc would raise it to by itself
}


def fit_threads_to_cores() -> None:
    """Make torch keep to a container's CPU limit, which it ignores. Call it before torch loads."""
    if (cores := usable_cores()) < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))


def keep_freed_memory() -> None:
    """Let glibc keep freed memory for the next tensor, unless the environment says otherwise.

    By default it gives memory back to the system between one layer and the next, and then every
    page of it costs a fault again.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    for name, (parameter, value) in _MALLOPT.items():
        if f"MALLOC_{name.upper()}_" not in os.environ and f"malloc.{name}" not in tunables:
            ctypes.CDLL(None).mallopt(parameter, value)
