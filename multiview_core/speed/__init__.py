"""Devices, precisions, and the pass that makes a fast copy of a plain module.

This file imports no torch, so that a command can list the precisions in its `--help` at once.
"""

import os

from multiview_core.errors import InputError

PRECISIONS = ("fp32", "bf16", "fp16", "int8")
PRECISION_VARIABLE = "MULTIVIEW_CAPTION_PRECISION"


def asked_precision(name: str | None) -> str | None:
    """Return the precision that the user chose, by `--precision` or else by the variable."""
    chosen = name or os.environ.get(PRECISION_VARIABLE) or None
    if chosen not in (None, *PRECISIONS):
        source = "--precision" if name else f"${PRECISION_VARIABLE}"
        raise InputError(f"{source} is one of {', '.join(PRECISIONS)}, not {chosen!r}.")
    return chosen
