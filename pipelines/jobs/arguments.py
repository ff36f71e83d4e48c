"""Checking the types of the Python API's arguments."""

from os import PathLike
from typing import Any

from multiview_core.errors import InputError

PATH = str | PathLike


def require_type(kind: Any, description: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise InputError(f"The argument {name} must be {description}, not {value!r:.60}.")
