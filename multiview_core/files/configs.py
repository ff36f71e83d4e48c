"""YAML and TOML configs, parsed within the limits on nesting and size."""

import tomllib
from itertools import chain
from typing import Any

import yaml
from yaml import MappingNode, SequenceNode

from multiview_core.errors import InputError
from multiview_core.files.text import MAX_NESTING, check_nesting, too_deep

MAX_CONFIG_CHARACTERS = 1_000_000
MAX_CONFIG_BYTES = 4 << 20
"""This counts every YAML alias written out, since a few nested ones can stand for gigabytes."""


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
        _check_expansion(yaml.compose(text, yaml.SafeLoader), origin)
        return yaml.load(text, loader)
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


def _check_expansion(root: yaml.Node | None, origin: str) -> None:
    """Check the size and depth that a document would have with its aliases written out."""
    level, size = [root] if root else [], 0
    for _ in range(MAX_NESTING + 1):
        size += sum(len(node.value) + 1 for node in level)
        _check_size(size, origin)
        pairs = [pair for node in level if type(node) is MappingNode for pair in node.value]
        items = [item for node in level if type(node) is SequenceNode for item in node.value]
        level = [*chain.from_iterable(pairs), *items]
    if level:
        raise too_deep(origin)


def _check_size(characters: int, origin: str) -> None:
    if characters > MAX_CONFIG_CHARACTERS:
        raise InputError(
            f"{origin} is above a config's limit of {MAX_CONFIG_CHARACTERS:,} characters, with "
            "any aliases written out."
        )


def _one_line(error: Exception) -> str:
    return " ".join(str(error).replace('in "<unicode string>",', "at").split())
