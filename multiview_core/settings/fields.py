"""Building a dataclass of settings from text or JSON values, checking each against its type."""

import types
import typing
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Literal, TypeVar

from multiview_core.errors import InputError

Config = TypeVar("Config")

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


def build(kind: type[Config], values: Mapping[str, Any]) -> Config:
    hints = typing.get_type_hints(kind)
    if unknown := values.keys() - {field.name for field in fields(kind)}:  # type: ignore[arg-type]
        raise InputError(f"This release has no setting {min(unknown)}.")
    return kind(**{name: convert(name, value, hints[name]) for name, value in values.items()})


def convert(name: str, value: Any, hint: Any) -> Any:
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    text = str(value).strip()
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if text.lower() in ("none", "null", "") else convert(name, value, options[0])
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else text.strip("[]").split(",")
        return tuple(item for raw in items if (item := str(raw).strip().strip("'\"")))
    if origin is Literal:
        if text.lower() not in options:
            raise InputError(f"The setting {name} is one of {', '.join(options)}, not {value!r}.")
        return text.lower()
    try:
        if hint is bool:
            return _TRUTH[text.lower()]
        return hint(text.removesuffix(".0") if hint is int else text)
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "a whole number", float: "a number"}[hint]
        raise InputError(f"The setting {name} must be {expected}, not {value!r}.") from None
