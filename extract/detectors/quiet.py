"""detectron2 0.6 is older than the libraries under it. This keeps that from reaching the user."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_WARNINGS = (
    "pkg_resources is deprecated",
    "Deprecated call to `pkg_resources",
    r"`torch\.jit\.\w+` is deprecated",
    r"`torch\.cuda\.amp\.\w+",
    r"torch\.meshgrid: in an upcoming release",
)
_NUMPY_ALIASES = {"int": int, "float": float, "bool": bool}


@contextmanager
def quiet() -> Iterator[None]:
    """Import and run detectron2 under this. It also works as a decorator, `@quiet()`.

    It hides the known deprecation warnings and iopath's telemetry traceback, and lends NumPy the
    aliases that the data and evaluation code still use. Other warnings and logs pass.
    """

    def is_news(record: logging.LogRecord) -> bool:
        return "telemetry" not in str(record.msg)

    iopath = logging.getLogger("iopath.common.file_io")
    lent = {name: alias for name, alias in _NUMPY_ALIASES.items() if name not in vars(np)}
    iopath.addFilter(is_news)
    vars(np).update(lent)
    try:
        with warnings.catch_warnings():
            for message in _WARNINGS:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        iopath.removeFilter(is_news)
        for name in lent:
            vars(np).pop(name, None)
