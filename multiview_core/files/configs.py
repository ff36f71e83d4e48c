"""YAML, TOML and JSON configs, read within the limits on nesting and size."""

import tomllib
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, SequenceNode

from multiview_core.errors import InputError
from multiview_core.files.text import MAX_NESTING, check_nesting, parse_json, read_text, too_deep

MAX_CONFIG_BYTES = 4 << 20
MAX_CONFIG_CHARACTERS = 1_000_000
"""This counts every YAML alias written out, since a few nested ones can stand for gigabytes."""


def read_config_file(path: Path, loader: type[yaml.SafeLoader] | None = None) -> Any:
    """Read YAML or, unless a YAML `loader` is given, the TOML or JSON that the suffix says."""
    text, suffix = read_text(path, limit=MAX_CONFIG_BYTES), "" if loader else path.suffix.lower()
    if suffix == ".json":
        return parse_json(text, str(path))
    _check_size(len(text), path)
    try:
        if suffix == ".toml":
            return check_nesting(tomllib.loads(text), str(path))
        _check_expansion(yaml.compose(text, yaml.SafeLoader), path)
        return yaml.load(text, loader or yaml.SafeLoader)
    except RecursionError as error:
        raise too_deep(str(path)) from error
    # PyYAML lets Python's own errors through for a date such as 2024-13-01, or `!!bool x`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        if isinstance(error, yaml.constructor.ConstructorError):
            cause = f"code in a config is never run, so write the values out. {cause}"
        language = "TOML" if suffix == ".toml" else "YAML"
        raise InputError(f"{path} is not valid {language}: {cause}") from error


def _check_expansion(root: yaml.Node | None, path: Path) -> None:
    """Check the size and depth that a document would have with its aliases written out."""
    level, size = [root] if root else [], 0
    for _ in range(MAX_NESTING + 1):
        size += sum(len(node.value) + 1 for node in level)
        _check_size(size, path)
        pairs = [pair for node in level if type(node) is MappingNode for pair in node.value]
        items = [item for node in level if type(node) is SequenceNode for item in node.value]
        level = [*chain.from_iterable(pairs), *items]
    if level:
        raise too_deep(str(path))


def _check_size(characters: int, path: Path) -> None:
    if characters > MAX_CONFIG_CHARACTERS:
        limit = f"a config's limit of {MAX_CONFIG_CHARACTERS:,} characters"
        raise InputError(f"{path} is above {limit}, with any aliases written out.")
