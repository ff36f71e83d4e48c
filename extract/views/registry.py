"""Every view's name, and the module whose `load(request)` builds it, and the plug-ins."""

import difflib
import gc
import importlib
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from multiview_core.errors import InputError, JobError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

    from extract.views.base import View, ViewRequest

PLUGIN_GROUP = "multiview_caption.views"
DEFAULT_VIEWS = ("siglip2", "dinov2-b")

# Each view's name and its module. A name that ends with a colon takes an argument. The views that
# need detectron2 go in the second table, and all others in the first.
_PLAIN_VIEWS = {
    "detr-r50": "hub_detector",
    "dinov2-s": "dinov2",
    "dinov2-b": "dinov2",
    "siglip2": "siglip",
    "siglip2-merged:": "siglip",
    "r50": "timm_backbone",
    "r18": "timm_backbone",
    "vgg16": "timm_backbone",
    "pixels": "pixels",
    "timm:": "timm_backbone",
    "hf:": "hub",
}
_DETECTRON2_VIEWS = {
    "r101": "bottom_up",
    "r152": "bottom_up",
    "r101-lxmert": "bottom_up",
    "x101": "bottom_up",
    "r101-coco": "zoo",
    "x101-coco": "zoo",
    "d2:": "zoo",
    "run:": "trained",
}
_ARGUMENTS = {"d2:": "CONFIG", "run:": "DIR", "siglip2-merged:": "PAIRS"}


def require_detectron2(purpose: str) -> None:
    if importlib.util.find_spec("detectron2") is None:
        raise InputError(
            f"{purpose} needs detectron2, which pip cannot install. Get the full install: with "
            "micromamba, mamba or conda on the PATH, run `make env` in a clone of the project, or "
            "run `conda install -c conda-forge detectron2`. These views work without it: "
            f"{_listed(_PLAIN_VIEWS)}."
        )


def find_plugin(name: str) -> "EntryPoint | None":
    """Look a name up among the installed plug-ins. A name is never itself imported."""
    entries = _plugins().select(name=name)
    if len(objects := {entry.value for entry in entries}) > 1:
        raise InputError(
            f"Several plug-ins are named {name}: {', '.join(sorted(objects))}. Keep only one."
        )
    return next(iter(entries), None)


def _plugins() -> "EntryPoints":
    from importlib.metadata import entry_points  # here, because built-in views do without it

    return entry_points(group=PLUGIN_GROUP)


def is_built_in(name: str) -> bool:
    prefix, colon, argument = name.partition(":")
    return prefix + colon in _PLAIN_VIEWS | _DETECTRON2_VIEWS and bool(colon) == bool(argument)


def is_view(name: str) -> bool:
    return is_built_in(name) or find_plugin(name) is not None


def view_module(name: str) -> str:
    """Return the module that builds a view, or raise `InputError` if it cannot be built here."""
    entry = "".join(name.partition(":")[:2])
    views = _PLAIN_VIEWS | _DETECTRON2_VIEWS
    if is_built_in(name):
        if entry in _DETECTRON2_VIEWS:
            require_detectron2(f"The view {name}")
        return f"extract.views.{views[entry]}"
    if find_plugin(name):
        return "extract.views.plugin"
    names = [*views, *sorted(_plugins().names)]
    close = difflib.get_close_matches(name, [view for view in names if ":" not in view], 1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise InputError(
        f"There is no view {name!r}.{hint} The views are {_listed(names)}. If it is a plug-in, "
        f"install the package that has the entry point {name!r} in {PLUGIN_GROUP}."
    )


def load_each(names: Sequence[str], load: Callable[[str], "View"]) -> dict[str, "View"]:
    """Load views, and tell in one error of all the publishers' files that cannot be downloaded."""
    views, missing = {}, []
    for name in names:
        try:
            views[name] = load(name)
        except JobError as error:
            missing.append(str(error))
    if missing:
        genome, fast = (
            ",".join(dict.fromkeys([*others, *views]))
            for others in (["r101-lxmert"], ["detr-r50", "siglip2"])
        )
        advice = (
            "Or repeat your command with one of these, which need only the Hugging Face hub:",
            f"  --backbones {genome}  (a Visual Genome R-101)",
            f"  --backbones {fast}  (faster)",
        )
        raise JobError("\n".join([*missing, *advice]))
    return views


def load_view(request: "ViewRequest") -> "View":
    import torch  # here, so that checking a view's name does not wait for it

    # Layers draw random weights before the real ones are loaded. The caller's seed is kept.
    with _collector_paused(), torch.random.fork_rng([]):
        return _load(importlib.import_module(view_module(request.name)), request)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing transformers makes many lasting objects, which it would search in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _load(module: ModuleType, request: "ViewRequest") -> "View":
    try:
        view = module.load(request)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        if request.architecture is None:
            raise
        raise InputError(f"The recipe of {request.name} is damaged ({error!r:.300}).") from error
    view.name = request.name
    return view


def _listed(names: Iterable[str]) -> str:
    return ", ".join(
        name + _ARGUMENTS.get(name, "NAME") if name.endswith(":") else name for name in names
    )
