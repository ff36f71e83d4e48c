"""detectron2 configs: read from YAML without running any of it, and kept as flat JSON.

`Settings` are dotted keys with plain values, such as `{"MODEL.RESNETS.DEPTH": 50}`.
"""

import difflib
import json
import re
from ast import literal_eval
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import detectron2
import yaml
from detectron2.config import CfgNode, get_cfg

from multiview_core.errors import InputError
from multiview_core.files.configs import read_config_file

Settings = dict[str, Any]

# The keys that shape inference. They are spelled out, so that a recipe stays the same when a
# later detectron2 adds keys.
_COMMON_KEYS = {
    "INPUT": "FORMAT MIN_SIZE_TEST MAX_SIZE_TEST",
    "MODEL": "META_ARCHITECTURE PIXEL_MEAN PIXEL_STD BACKBONE.NAME",
    "MODEL.RESNETS": "DEPTH OUT_FEATURES NUM_GROUPS NORM WIDTH_PER_GROUP STRIDE_IN_1X1 "
    "RES5_DILATION RES2_OUT_CHANNELS STEM_OUT_CHANNELS DEFORM_ON_PER_STAGE DEFORM_MODULATED "
    "DEFORM_NUM_GROUPS",
    "MODEL.FPN": "IN_FEATURES OUT_CHANNELS NORM FUSE_TYPE",
    "MODEL.ANCHOR_GENERATOR": "NAME SIZES ASPECT_RATIOS OFFSET",
}
_RCNN_KEYS = {
    "MODEL.PROPOSAL_GENERATOR": "NAME MIN_SIZE",
    "MODEL.RPN": "HEAD_NAME IN_FEATURES BBOX_REG_WEIGHTS PRE_NMS_TOPK_TEST POST_NMS_TOPK_TEST "
    "NMS_THRESH CONV_DIMS",
    "MODEL.ROI_HEADS": "NAME NUM_CLASSES IN_FEATURES",
    "MODEL.ROI_BOX_HEAD": "NAME BBOX_REG_WEIGHTS POOLER_RESOLUTION POOLER_SAMPLING_RATIO "
    "POOLER_TYPE NUM_FC FC_DIM NUM_CONV CONV_DIM NORM CLS_AGNOSTIC_BBOX_REG",
}
_RETINANET_KEYS = {
    "MODEL.RETINANET": "NUM_CLASSES IN_FEATURES NUM_CONVS TOPK_CANDIDATES_TEST BBOX_REG_WEIGHTS "
    "NORM",
}
# The zoo's one use of `eval`, with its spaces removed: three anchor sizes to an octave.
_OCTAVES = re.compile(
    re.escape("[[x,x*2**(1.0/3),x*2**(2.0/3)]forxin[") + r"(\d+(?:,\d+)*)" + re.escape("]]")
)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    settings: Settings = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            settings |= flatten(value, f"{prefix}{key}.")
        else:
            settings[f"{prefix}{key}"] = value
    return settings


def as_json(config: CfgNode) -> Settings:
    """Return every key, with values that a round trip through JSON leaves equal."""
    return json.loads(json.dumps(flatten(config)))


def inference_settings(config: CfgNode) -> Settings:
    """Return what a view needs of a config, with nothing about a machine or about training."""
    dense = config.MODEL.META_ARCHITECTURE == "RetinaNet"
    groups = _COMMON_KEYS | (_RETINANET_KEYS if dense else _RCNN_KEYS)
    keys = [f"{group}.{name}" for group, names in groups.items() for name in names.split()]
    settings = as_json(config)
    return {key: settings[key] for key in keys}


def make_config(settings: Settings, origin: str, base: CfgNode | None = None) -> CfgNode:
    """Apply `settings` to `base`, or to detectron2's defaults. Errors name their `origin`."""
    config = get_cfg() if base is None else base.clone()
    defaults = flatten(config)
    for key, value in settings.items():
        if key not in defaults:
            close = difflib.get_close_matches(key, defaults, 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"{origin}: detectron2 has no key {key}.{hint}")
        is_needed = key.startswith(("INPUT.", "MODEL.")) and defaults[key] not in (None, "")
        if value is None and is_needed:
            raise InputError(f"{origin}: {key} is empty. Give a value such as {defaults[key]!r}.")
        try:
            config.merge_from_list([key, _like(defaults[key], value)])
        except (ValueError, AssertionError, TypeError, RecursionError, MemoryError) as error:
            raise InputError(
                f"{origin}: {key} takes a value such as {defaults[key]!r}, not {value!r:.200}."
            ) from error
    return config


def _like(default: Any, value: Any) -> Any:
    """Convert `value` to the type of `default`, where the two differ only in spelling."""
    if isinstance(value, str) and not isinstance(default, str):
        try:
            value = literal_eval(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return {"true": True, "false": False}.get(value.lower(), value)
    if type(value) is int and isinstance(default, float):
        return float(value)
    if type(value) is int and isinstance(default, tuple):
        return (value,)
    return value


def zoo_configs() -> dict[str, Path]:
    """Return the zoo's configs by names such as `COCO-Detection/retinanet_R_50_FPN_3x`."""
    folder = Path(detectron2.__file__).parent / "model_zoo" / "configs"
    paths = sorted(folder.rglob("*.yaml"))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def read_config(path: Path) -> CfgNode:
    """Read a YAML config and its `_BASE_` files, without unknown keys that shape no feature."""
    settings = _read_settings(path, ())
    if settings.get("VERSION", 2) != 2:
        raise InputError(f"{path} is a version {settings['VERSION']} config; only 2 is read.")
    if not any(key.startswith("MODEL.") for key in settings):
        raise InputError(f"{path} is not a detectron2 config: it has no MODEL section.")
    known = flatten(get_cfg())
    for key in sorted(settings.keys() - known.keys()):
        # A later detectron2 writes these into every config. The first only shape training.
        is_harmless = "FED_LOSS" in key or (key.endswith("USE_SIGMOID_CE") and not settings[key])
        if key.startswith(("MODEL.", "INPUT.")) and not is_harmless:
            raise InputError(
                f"{path}: detectron2 has no key {key}, so the features might not be your model's. "
                "Correct its spelling, or delete it if it has no bearing on inference."
            )
    return make_config({key: settings[key] for key in settings if key in known}, str(path))


def _read_settings(path: Path, children: tuple[Path, ...]) -> Settings:
    if path.resolve() in children:
        raise InputError(f"{path} is its own _BASE_.")
    tree = read_config_file(path, _ZooLoader)
    if not isinstance(tree, dict):
        raise InputError(f"{path} is not a detectron2 config: it has no sections.")
    settings = flatten(tree)
    if (base := settings.pop("_BASE_", None)) is None:
        return settings
    parent = path.parent / Path(str(base)).expanduser()
    if not parent.is_file():
        parent = zoo_configs().get(str(base).removesuffix(".yaml"), parent)
    return _read_settings(parent, (*children, path.resolve())) | settings


class _ZooLoader(yaml.SafeLoader):
    """Also reads the two Python tags that the zoo uses, but runs nothing."""

    def sequence(self, node: Any) -> list[Any]:
        return self.construct_sequence(node, deep=True)

    def octaves(self, node: Any) -> list[list[float]]:
        source = "".join(map(str, self.sequence(node)))
        if not (found := _OCTAVES.fullmatch("".join(source.split()))):
            raise yaml.constructor.ConstructorError(problem=f"It asks to evaluate {source!r}.")
        sizes = map(int, found[1].split(","))
        return [[size, size * 2 ** (1 / 3), size * 2 ** (2 / 3)] for size in sizes]


_ZooLoader.add_constructor("tag:yaml.org,2002:python/object/apply:eval", _ZooLoader.octaves)
_ZooLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ZooLoader.sequence)
