"""`run:DIR`: a detector that `detector-train` wrote."""

from pathlib import Path

from extract.detectors.blueprint import Blueprint
from extract.detectors.training.folder import DetectorFolder
from extract.views.base import View, ViewRequest
from extract.views.budget import within_budget
from extract.views.stock import detector_view
from multiview_core.errors import InputError
from multiview_core.weights.search import WEIGHTS_VARIABLE


def load(request: ViewRequest) -> View:
    folder = DetectorFolder(Path(request.argument).expanduser())
    if request.architecture is None:
        blueprint = folder.read_blueprint()
    else:
        blueprint = Blueprint.from_description(request.architecture, f"{request.name}'s recipe")

    def own_weights() -> Path:
        if not folder.weights.is_file():
            raise InputError(
                f"{request.name} needs {folder.weights}, which is not there. Pass the file as "
                f"--weights {request.name}=PATH, or put it in the folder that "
                f"${WEIGHTS_VARIABLE} names."
            )
        return folder.weights

    weights = request.weights.find(own_weights)
    with within_budget(request.name, weights):
        return detector_view(request, blueprint, weights)
