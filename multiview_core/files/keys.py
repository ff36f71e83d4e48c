"""Pairing the names that a file gives its images with the keys of a store or a folder."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

IMAGE_SUFFIX = (
    r"\.(?:jpe?g|jpe|jfif|mpo|a?png|webp|tiff?|bmp|gif|hei[cf]|hif|avif|jp2|j2k|p[bgnp]m|psd)"
)

_IMAGE = re.compile(IMAGE_SUFFIX + r"\Z", re.IGNORECASE)
_FEATURE_SUFFIXES = (".npz", ".npy", ".pth", ".pt")
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", re.ASCII)
_BARE_ID = re.compile(r"0|[1-9]\d{0,11}", re.ASCII)
_COUNTER = re.compile(r".|\D*\d{1,6}\D?")  # 1, IMG_0042, photo (3): such stems recur everywhere
_CONTROLS = {0x2400 + code: code for code in range(0x20)} | {0x2421: 0x7F}
_SYMBOLS: dict[int, int | str] = {code: symbol for symbol, code in _CONTROLS.items()}
_SYMBOLS |= {code: f"\\x{code:x}" for code in range(0x80, 0xA0)}  # these have no symbols


class _Path(NamedTuple):
    given: str | int
    folders: tuple[str, ...]
    file: str


def match_keys(names: Iterable[str | int], keys: Iterable[str]) -> dict[str | int, str]:
    """Map names to keys, one to one: exactly, else by file name, stem or COCO id.

    A looser rule pairs a name and a key only if no other name or key fits it as well, and
    only if their folders don't contradict it. Names without a partner are left out.
    """
    all_names, all_keys = dict.fromkeys(names), dict.fromkeys(keys)
    found: dict[str | int, str] = {
        name: name for name in all_names if isinstance(name, str) and name in all_keys
    }
    most = min(len(all_names), len(all_keys))
    if len(found) < most:
        taken = set(found.values())
        for name, key in _loose_pairs([*map(_parse, all_names)], [*map(_parse, all_keys)]):
            if name not in found and key not in taken:
                found[name] = key
                taken.add(key)
                if len(found) == most:
                    break
    return {name: found[name] for name in all_names if name in found}


def coco_id(key: str) -> int | None:
    """Find the id in `42`, `000000000042.jpg` or `COCO_val2014_000000000042.jpg.npz`."""
    return _coco_id(_parse(key).file)


def is_image_name(name: str) -> bool:
    return _IMAGE.search(name) is not None


def show_keys(keys: Iterable[object]) -> str:
    """Quote the first few keys, so that stray spaces and `1` against `'1'` can be seen."""
    first = [repr(key) for key in islice(keys, 4)]
    return ", ".join(first[:3] + ["..."] * (len(first) > 3)) or "none"


def controls_as_symbols(text: str) -> str:
    """Show control characters as Unicode's symbols for them, such as ␛, which no terminal obeys."""
    return text.translate(_SYMBOLS)


def symbols_as_controls(text: str) -> str:
    return text.translate(_CONTROLS)


def _loose_pairs(names: list[_Path], keys: list[_Path]) -> Iterable[tuple[str | int, str]]:
    """Yield plausible pairs of a name and a key, the surest first."""
    whole_keys = _unique(keys, lambda path: path[1:])
    for whole, name in _unique(names, lambda path: path[1:]).items():
        if name and (key := whole_keys.get(whole)):
            yield name.given, str(key.given)
    del whole_keys

    name_folders, key_folders = {name.folders for name in names}, {key.folders for key in keys}
    on_both_sides = name_folders & key_folders
    deepest = min(max(map(len, name_folders)), max(map(len, key_folders)))
    depths = {0} | {len(folders) for folders in name_folders | key_folders}
    for label in (str, _stem, _coco_id):
        for depth in sorted((depth for depth in depths if depth <= deepest), reverse=True):
            tail = partial(_tail, depth, label)
            by_tail = _unique(keys, tail)
            for shared, name in _unique(names, tail).items():
                if not (name and (key := by_tail.get(shared))):
                    continue
                one_ends_the_other = depth in (len(name.folders), len(key.folders))
                if one_ends_the_other or (depth == 0 and _moved(name, key, on_both_sides)):
                    yield name.given, str(key.given)


def _moved(name: _Path, key: _Path, on_both_sides: set[tuple[str, ...]]) -> bool:
    """Tell whether paths in different folders are one file whose folder was renamed."""
    if name.folders in on_both_sides or key.folders in on_both_sides:
        return False
    if all(any(part.lower().endswith(".tar") for part in path.folders) for path in (name, key)):
        return False  # every data set's shards number their members alike
    return not (_COUNTER.fullmatch(_stem(name.file)) and _COUNTER.fullmatch(_stem(key.file)))


def _tail(depth: int, label: Callable[[str], Hashable], path: _Path) -> Hashable:
    """Return a path's last `depth` folders with its file's label, or None if it lacks either."""
    if len(path.folders) < depth or (value := label(path.file)) is None:
        return None
    return (path.folders[-depth:], value) if depth else value


def _unique(paths: list[_Path], label: Callable[[_Path], Hashable]) -> dict[Hashable, _Path | None]:
    """Map each label to its path, or to None where several paths share the label."""
    index: dict[Hashable, _Path | None] = {}
    for path in paths:
        if (value := label(path)) is not None:
            index[value] = None if value in index else path
    return index


def _parse(given: str | int) -> _Path:
    folder, _, file = unicodedata.normalize("NFC", str(given)).replace("\\", "/").rpartition("/")
    if file.endswith(_FEATURE_SUFFIXES):
        file = file.rpartition(".")[0]
    folders = tuple(part for part in folder.split("/") if part not in ("", ".")) if folder else ()
    return _Path(given, folders, file)


def _stem(file: str) -> str:
    """Only an image's suffix is cut, so that `a.v1` and `a.v2` stay apart."""
    return _IMAGE.sub("", file)


def _coco_id(file: str) -> int | None:
    if _BARE_ID.fullmatch(file):
        return int(file)
    match = _COCO_NAME.fullmatch(_stem(file))
    return int(match[1]) if match else None
