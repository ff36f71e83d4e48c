"""Pairing the names that a file gives its images with the keys of a store or a folder."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

Key = TypeVar("Key", bound=str | int)
IMAGE_SUFFIX = (
    r"\.(?:jpe?g|jpe|jfif|mpo|a?png|webp|tiff?|bmp|gif|hei[cf]|hif|avif|jp2|j2k|p[bgnp]m|psd)"
)

_IMAGE = re.compile(IMAGE_SUFFIX + r"\Z", re.IGNORECASE)
_FEATURE_SUFFIXES = (".npz", ".npy", ".pth", ".pt")
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", re.ASCII)
_BARE_ID = re.compile(r"0|[1-9]\d{0,11}", re.ASCII)
_COUNTER = re.compile(r".|\D*\d{1,6}\D?")  # 1, IMG_0042, photo (3): such stems recur everywhere
_LONG_ID = re.compile(r"\d{10}[^/]*\Z")  # COCO's and Flickr's never coincide by chance
_SHORTEST_PREFIX = 7  # with its hyphen; shorter ones, such as `left_`, tell photos apart
CONTROLS_BY_SYMBOL = {0x2400 + code: code for code in range(0x20)} | {0x2421: 0x7F}
_SYMBOLS: dict[int, int | str] = {code: symbol for symbol, code in CONTROLS_BY_SYMBOL.items()}
_SYMBOLS |= {code: f"\\x{code:x}" for code in range(0x80, 0xA0)}  # these have no symbols


class _Path(NamedTuple):
    given: Any  # the name or key itself
    folders: tuple[str, ...]
    file: str


_Pairs = Iterable[tuple[_Path, _Path]]


def match_keys(names: Iterable[Key], keys: Iterable[str]) -> dict[Key, str]:
    """Map names to keys, one to one: exactly, else by file name, stem or COCO id.

    A looser rule pairs a name and a key only if no other name or key fits it as well, and only if
    their folders don't contradict it. Such pairs count only if they are too many to be chance.
    """
    all_names, all_keys = dict.fromkeys(names), dict.fromkeys(keys)
    found = {name: str(name) for name in all_names if name in all_keys}
    if len(found) < min(len(all_names), len(all_keys)):
        sides = [*map(_parse, all_names)], [*map(_parse, all_keys)]
        found |= _one_to_one(_pairs(*sides, lambda path: path[1:]), found)
        rest = all_names.keys() - found.keys(), all_keys.keys() - found.values()
        loose = _one_to_one(_loose_pairs(*sides), found) if all(rest) else {}
        long_ids = [pair for pair in loose.items() if any(map(_LONG_ID.search, map(str, pair)))]
        if explains_most(loose, *rest) or explains_most(long_ids, loose):
            found |= loose
        if not found and explains_most(loose := _one_to_one(_prefixed_pairs(*sides), {}), *rest):
            found = loose
    return {name: found[name] for name in all_names if name in found}


def explains_most(pairs: Sized, *sides: Sized) -> bool:
    """Tell whether there are pairs for at least half of one side."""
    return 0 < min(map(len, sides)) <= 2 * len(pairs)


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


def _one_to_one(pairs: _Pairs, earlier: Mapping[Any, str]) -> dict[Any, str]:
    """Keep each pair whose name and key are in no pair before it, nor in `earlier`."""
    found, taken = {}, set(earlier.values())
    for name, key in pairs:
        if name.given not in earlier and name.given not in found and key.given not in taken:
            found[name.given] = key.given
            taken.add(key.given)
    return found


def _pairs(names: list[_Path], keys: list[_Path], label: Callable[[_Path], Hashable]) -> _Pairs:
    """Pair the names and keys that have the same label, which no other has. None is no label."""
    sides: tuple[dict[Hashable, _Path | None], ...] = {}, {}  # None where several share the label
    for by_label, paths in zip(sides, (names, keys), strict=True):
        for path in paths:
            value = label(path)
            by_label[value] = None if value in by_label else path
    for value, name in sides[0].items():
        if value is not None and name and (key := sides[1].get(value)):
            yield name, key


def _loose_pairs(names: list[_Path], keys: list[_Path]) -> _Pairs:
    """Yield plausible pairs of a name and a key, the surest first."""
    name_folders, key_folders = {name.folders for name in names}, {key.folders for key in keys}
    on_both_sides = name_folders & key_folders
    deepest = min(max(map(len, name_folders)), max(map(len, key_folders)))
    for label in (str, _stem, _coco_id):
        for depth in range(deepest, -1, -1):
            for name, key in _pairs(names, keys, partial(_tail, depth, label)):
                one_ends_the_other = depth in (len(name.folders), len(key.folders))
                if one_ends_the_other or (depth == 0 and _moved(name, key, on_both_sides)):
                    yield name, key


def _prefixed_pairs(names: list[_Path], keys: list[_Path]) -> _Pairs:
    """Pair by file name, less a prefix that an upload put before every name of one side."""
    for side in (names, keys):
        for width in range(_SHORTEST_PREFIX, len(side[0].file) if len(side) > 1 else 0):
            if all(path.file[width - 1 : width] in ("-", "_") for path in side):
                cut = [path._replace(file=path.file[width:]) for path in side]
                if len({path.file[:width] for path in side}) == 1:  # `original-1` is not `1`
                    cut = [path for path in cut if not _COUNTER.fullmatch(_stem(path.file))]
                sides = (cut, keys) if side is names else (names, cut)
                yield from _pairs(*sides, lambda path: _stem(path.file))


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
