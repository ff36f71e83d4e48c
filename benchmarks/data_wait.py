"""The share of its steps' time that `caption-train` waits for a store."""

import logging
import tempfile
from logging.handlers import BufferingHandler
from pathlib import Path

from benchmarks.training_memory import write_data
from pipelines import train


def data_wait(megabytes: int) -> float:
    """With the preset `small`, whose quick steps leave the least time to read the paper's
    features. The store is newly written, and so may be in the system's cache."""
    log, heard = logging.getLogger("caption.training.run"), BufferingHandler(100)
    level, propagate = log.level, log.propagate
    log.addHandler(heard)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with tempfile.TemporaryDirectory() as name:
            folder, settings = Path(name), {"epochs": 1, "self_critical_epochs": 0}
            write_data(folder, megabytes)
            paths = (folder / it for it in ("features", "captions.tsv", "run"))
            train(*paths, config="small", settings=settings, device="cpu")
    finally:
        log.removeHandler(heard)
        log.setLevel(level)
        log.propagate = propagate
    return vars(heard.buffer[-1])["fields"]["data_wait"]
