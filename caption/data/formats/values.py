"""The names and captions in a record's values, which may be nested, or be JSON in a cell."""

import ast
import json
import math
import re
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from typing import Any

from multiview_core.errors import InputError
from multiview_core.files.keys import IMAGE_SUFFIX
from multiview_core.files.text import check_nesting

_NUMBERED = re.compile(f"({IMAGE_SUFFIX})(#[a-z]+)?#\\d+\\Z", re.IGNORECASE)
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_STRING}|np\.str_\((?:{_STRING})\)|nan|None)[,\s]*+)++\]")
_OBJECT = re.compile(r'[\s\[]*+\{\s*"[^"]*"\s*:')  # the start of one, which may be damaged
_STRUCTURE = re.compile(r"""\s*+(?:[\[{]\s*+)++(?:["']|np\.str_|nan|None).*[\]}]\s*+""", re.DOTALL)


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


@lru_cache(maxsize=1024)
def locate(fields: tuple[str, ...], path: str) -> tuple[str, str] | None:
    """Split a dotted path into the field that it starts with, however spelled, and the rest."""
    parts = path.split(".")
    for spell in (str, plain):
        for count in range(len(parts), 0, -1):
            for field in fields:
                if spell(field) == spell(".".join(parts[:count])) != "":
                    return field, ".".join(parts[count:])
    return None


def values_at(value: Any, path: str) -> list[Any]:
    """Return all that a dotted path reaches. It passes through lists and JSON cells."""
    if not path:
        return [value]
    if isinstance(value, dict) and path in value:
        return [value[path]]
    if isinstance(value := _unpack(value), list):
        return [found for item in value for found in values_at(item, path)]
    if isinstance(value, dict) and (step := locate(tuple(map(str, value)), path)):
        return values_at(value.get(step[0]), step[1])
    return []


def paths_in(value: Any, path: str = "") -> list[str]:
    """List a record's fields, with the dotted paths of the texts in those that are nested."""
    if isinstance(value := _unpack(value), dict) and value:
        steps = ((f"{path}.{field}".lstrip("."), item) for field, item in value.items() if field)
        return [found for step, item in steps for found in paths_in(item, step)]
    if isinstance(value, list) and value:
        return paths_in(value[0], path)
    return [path] if isinstance(value, str) or "." not in path else []


def name_in(cell: str) -> str:
    """Return a cell's text without the caption number that `a.jpg#0` has."""
    return _NUMBERED.sub(r"\1", cell.strip()) if "#" in cell else cell.strip()


def identifier(value: Any, where: str) -> int | str:
    """Return the name or id of an image that a value holds."""
    if isinstance(value, dict):  # an image column as Hugging Face datasets writes it
        value = value.get("path")
    if isinstance(value, str) and value.strip():
        return name_in(value)
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if is_integer or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise InputError(f"{where} needs an image's name or id, but has {value!r:.60}.")


def captions_in(value: Any, where: str) -> tuple[str, ...]:
    """Return the captions in a text, a list, or an object such as one of Karpathy's sentences.

    Of a conversation, in LLaVA's or OpenAI's form, the caption is the assistant's first turn.
    """
    if isinstance(value, str) and "[" not in value and "{" not in value:
        return (value,)
    if isinstance(value := _unpack(value), list | tuple):
        turns = [
            turn for turn in value if isinstance(turn, dict) and turn.keys() & {"from", "role"}
        ]
        if turns:
            answers = [t for t in turns if t.get("from", t.get("role")) in ("gpt", "assistant")]
            value = [turn.get("value", turn.get("content")) for turn in answers[:1]]
        return tuple(text for item in value for text in captions_in(item, where))
    if isinstance(value, dict):
        if field := next(filter(value.__contains__, ("raw", "caption", "text")), None):
            return captions_in(value[field], where)
        if isinstance(value.get("tokens"), list):
            return (" ".join(map(str, value["tokens"])),)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ()
    if _OBJECT.match(value) if isinstance(value, str) else type(value) not in (int, float):
        raise InputError(
            f"{where} needs a caption's text, but has {value!r:.60}. To reach into an object, "
            "give --caption-column a path such as caption.en."
        )
    return (str(value),)


def _unpack(cell: Any) -> Any:
    """Parse a cell that holds a list or an object as JSON, pandas or NumPy writes it."""
    if not (isinstance(cell, str) and _STRUCTURE.fullmatch(cell)):
        return cell
    with suppress(ValueError, RecursionError):
        return check_nesting(json.loads(cell, strict=False), "A cell")
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _NUMPY_LIST.fullmatch(cell.strip()):  # it may have no commas
            return [ast.literal_eval(item) for item in re.findall(_STRING, cell)]
        return ast.literal_eval(cell.strip())
    return cell
