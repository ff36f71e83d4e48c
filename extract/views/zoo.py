"""`r101-coco`, `x101-coco` and `d2:CONFIG`: detectron2's model zoo, or a user's own config."""

import difflib
import logging
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from extract.detectors.blueprint import Blueprint
from extract.detectors.config import read_config, zoo_configs
from extract.views.base import View, ViewRequest
from extract.views.budget import within_budget
from extract.views.stock import detector_view
from multiview_core.errors import InputError
from multiview_core.weights.checkpoint import read_checkpoint
from multiview_core.weights.download import download
from multiview_core.weights.search import WeightsFile, cache_folder

log = logging.getLogger(__name__)

# Each view's config and rank.
_NAMED = {
    "r101-coco": ("COCO-Detection/faster_rcnn_R_101_FPN_3x", 45),
    "x101-coco": ("COCO-Detection/faster_rcnn_X_101_32x8d_FPN_3x", 50),
}


def load(request: ViewRequest) -> View:
    argument, rank = _NAMED.get(request.name, (request.argument, 40))
    path = Path(argument).expanduser()
    zoo_name = None if path.is_file() else _zoo_name(argument)
    if request.architecture is not None:
        blueprint = Blueprint.from_description(request.architecture, f"{request.name}'s recipe")
    else:
        config = read_config(zoo_configs()[zoo_name] if zoo_name else _existing(path))
        blueprint = Blueprint(config, _class_names(config))
    blueprint.check(request.name)
    if zoo_name:
        weights = _zoo_weights(request, zoo_name)
    else:
        weights = request.weights.find(lambda: _own_weights(request, blueprint.config, path))
    with within_budget(request.name, weights):
        return detector_view(request, blueprint, weights, rank)


def _zoo_name(argument: str) -> str | None:
    """Return the zoo's full name for a config, whose folder and `.yaml` may have been left out."""
    wanted = argument.removesuffix(".yaml")
    names = [name for name in zoo_configs() if wanted in (name, name.rpartition("/")[2])]
    if len(names) > 1:
        raise InputError(f"The zoo has several configs named {wanted}: {', '.join(names)}.")
    return names[0] if names else None


def _existing(path: Path) -> Path:
    if path.suffix == ".py":
        raise InputError(f"{path} is a Python config, which is never run. d2: takes YAML.")
    if not path.is_file():
        close = difflib.get_close_matches(str(path), zoo_configs(), 1, cutoff=0.5)
        hint = f" Did you mean d2:{close[0]}?" if close else ""
        raise InputError(f"{path} is neither a file nor a config of detectron2's zoo.{hint}")
    return path


def _class_names(config: CfgNode) -> list[str]:
    """Return the classes of the data set that the config trains on, if detectron2 knows them."""
    dense = config.MODEL.META_ARCHITECTURE == "RetinaNet"
    count = (config.MODEL.RETINANET if dense else config.MODEL.ROI_HEADS).NUM_CLASSES
    for dataset in config.DATASETS.TRAIN:
        if dataset in MetadataCatalog:
            names = MetadataCatalog.get(dataset).get("thing_classes", [])
            if len(names) == count:
                return list(names)
    return []


def _zoo_weights(request: ViewRequest, zoo_name: str) -> WeightsFile:
    from detectron2.model_zoo import get_checkpoint_url  # only here, as importing it warns

    destination = cache_folder() / f"{zoo_name.replace('/', '-')}.pkl"
    advice = f"as --weights {request.name}=PATH."

    def fetch() -> Path:
        try:
            url = get_checkpoint_url(zoo_name)
        except RuntimeError as error:
            raise InputError(
                f"detectron2's zoo has no weights for {zoo_name}. Pass your own {advice}"
            ) from error
        return download(
            url,
            destination,
            what=f"the {request.name} weights",
            advice=f"Get the file from {url} and pass it {advice}",
            check=read_checkpoint,
        )

    return request.weights.find(fetch, lambda: [destination])


def _own_weights(request: ViewRequest, config: CfgNode, config_path: Path) -> Path:
    """Return `MODEL.WEIGHTS` if it is a file. A URL there names the weights before training."""
    if named := config.MODEL.WEIGHTS:
        for path in (Path(named).expanduser(), config_path.parent / named):
            if path.is_file():
                log.info("%s: using MODEL.WEIGHTS, %s.", request.name, path)
                return path
    if recorded := request.weights.recorded:
        cause = f"they are no longer at {recorded.path}"
    else:
        cause = f"MODEL.WEIGHTS ({named!r}) is not a file here"
    raise InputError(
        f"{request.name} needs its trained weights, and {cause}. Pass them as "
        f"--weights {request.name}=PATH."
    )
