"""Letting the C library keep freed memory for the next tensor.

By default glibc gives it back to the system between one layer and the next, and then every page of
it costs a fault again.
"""

import ctypes
import os
import platform

_MALLOPT = {
    "trim_threshold": (-1, 512 << 20),
    "top_pad": (-2, 64 << 20),  # or a thread's heap is unmapped as soon as it is empty
    "mmap_threshold": (-3, 32 << 20),  # the most that glibc would raise it to by itself
}


def keep_freed_memory() -> None:
    """For the whole process. It leaves alone what the user has set through the environment."""
    if platform.libc_ver()[0] != "glibc":
        return
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    for name, (parameter, value) in _MALLOPT.items():
        if f"MALLOC_{name.upper()}_" not in os.environ and f"malloc.{name}" not in tunables:
            ctypes.CDLL(None).mallopt(parameter, value)
