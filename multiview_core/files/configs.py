"""YAML and TOML configs, parsed within the limits on nesting and size."""

import tomllib
from typing import Any

import yaml

from multiview_core.errors import InputError
from multiview_core.files.text import MAX_NESTING, check_nesting, too_deep

MAX_CONFIG_CHARACTERS = 1_000_000
"""With every YAML alias written out, since a few nested aliases can stand for gigabytes."""


def parse_toml(text: str, origin: str) -> Any:
    _check_size(len(text), origin)
    try:
        return check_nesting(tomllib.loads(text), origin)
    except RecursionError as error:
        raise too_deep(origin) from error
    except ValueError as error:
        raise InputError(f"{origin} is not valid TOML: {error}") from error


def parse_yaml(text: str, origin: str, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> Any:
    _check_size(len(text), origin)
    try:
        _measure(text, origin)
        return check_nesting(yaml.load(text, loader), origin)
    except RecursionError as error:
        raise too_deep(origin) from error
    except yaml.constructor.ConstructorError as error:
        raise InputError(
            f"{origin} is not plain YAML, and code in a config is never run. Write the values "
            f"out. {_one_line(error)}"
        ) from error
    # PyYAML lets Python's own errors through for a date such as 2024-13-01, or `!!bool x`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{origin} is not valid YAML: {_one_line(error)}") from error


def _measure(text: str, origin: str) -> None:
    """Add up the document's size from its events, which builds nothing and follows no alias."""
    size = 0
    opened: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in opened):
                raise InputError(f"{origin} has the alias *{event.anchor} inside its own anchor.")
            size += anchored.get(event.anchor, 0)
        if len(opened) > MAX_NESTING:
            raise too_deep(origin)
        _check_size(size, origin)


def _check_size(characters: int, origin: str) -> None:
    if characters > MAX_CONFIG_CHARACTERS:
        raise InputError(
            f"{origin} is above a config's limit of {MAX_CONFIG_CHARACTERS:,} characters, with "
            "any aliases written out."
        )


def _one_line(error: Exception) -> str:
    return " ".join(str(error).replace('in "<unicode string>",', "at").split())
