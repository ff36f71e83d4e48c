"""Describing and building detectron2's own detectors: Faster R-CNN in any layout, and RetinaNet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import RetinaNet

from extract.detectors.attribute_rcnn import AttributeRCNN
from extract.detectors.config import inference_settings, make_config
from multiview_core.errors import InputError
from multiview_core.weights.checkpoint import load_strictly, read_checkpoint

_UNUSED_TENSORS = (
    *("pixel_mean", "pixel_std", "*anchor_generator.cell_anchors.*"),
    *("roi_heads.mask_head.*", "roi_heads.keypoint_head.*", "sem_seg_head.*"),
)
_SUPPORTED = {
    "MODEL.META_ARCHITECTURE": ("GeneralizedRCNN", "PanopticFPN", "RetinaNet"),
    "MODEL.PROPOSAL_GENERATOR.NAME": ("RPN",),
    "MODEL.ROI_HEADS.NAME": ("Res5ROIHeads", "StandardROIHeads"),
    "INPUT.FORMAT": ("BGR", "RGB"),
}


@dataclass(frozen=True)
class Blueprint:
    """All of a detector but its weights."""

    config: CfgNode
    classes: Sequence[str] = ()
    """Empty where the names are not known."""
    attributes: Sequence[str] = ()

    def describe(self) -> dict[str, Any]:
        return {
            "config": inference_settings(self.config),
            "classes": list(self.classes),
            "attributes": list(self.attributes),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any], origin: str) -> "Blueprint":
        kinds = {"config": dict, "classes": list, "attributes": list}
        for key, kind in kinds.items():
            if not isinstance(description.get(key), kind):
                raise InputError(f"{origin} does not describe a detector: {key!r} is missing.")
        config = make_config(description["config"], origin)
        return cls(config, description["classes"], description["attributes"])

    def check(self, origin: str) -> None:
        settings = inference_settings(self.config)
        for key, supported in _SUPPORTED.items():
            if key in settings and settings[key] not in supported:
                raise InputError(
                    f"{origin} has {key} {settings[key]!r}. A view needs "
                    f"{' or '.join(supported)}: a C4, DC5 or FPN Faster R-CNN, or a RetinaNet."
                )

    def build(self, origin: str) -> Any:
        """Build the model on the CPU, with random weights."""
        self.check(origin)
        try:
            if self.config.MODEL.META_ARCHITECTURE == "RetinaNet":
                return RetinaNet(self.config)
            return AttributeRCNN(self.config, len(self.attributes))
        except (AssertionError, LookupError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"detectron2 cannot build the model of {origin}: {type(error).__name__}: {error}"
            ) from error

    def load(self, path: Path, view: str) -> Any:
        """Build the model in evaluation mode, with every tensor from the file."""
        # Through the description, so that a view built from its recipe is the same view.
        model = self.from_description(self.describe(), view).build(view)
        load_strictly(model, read_checkpoint(path), path=path, view=view, ignore=_UNUSED_TENSORS)
        return model.eval().requires_grad_(False)
