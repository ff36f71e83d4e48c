"""Images per second through r101, r152 and x101 in AMV, against stock modules.

The weights are seeded and have the published shapes. Each view sees 800×600 pixels: r152 describes
300 proposals, and the others pool its best 100, as in the paper. All contenders are loaded at once,
which takes about 10 GB.
"""

import importlib
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision.ops import roi_pool

from benchmarks.harness import Contender, Report, benchmark, in_turn
from benchmarks.precision import available, cosines
from benchmarks.scenes import photograph
from extract.extraction.extractor import Extracted, Extractor, Task
from extract.images.decode import decode_file
from extract.images.listing import ImageFile
from extract.store.record import Regions
from extract.views.base import BoxRule, Picture, View, ViewRequest
from extract.views.registry import load_view, view_module
from multiview_core.errors import JobError
from multiview_core.speed.conversion import Converter
from multiview_core.speed.hardware import CPU, DTYPES, Hardware, autocast
from multiview_core.weights.checkpoint import read_checkpoint
from multiview_core.weights.search import WeightsSearch

PRIMARY, OTHERS = "r152", ("r101", "x101")
VIEWS = (PRIMARY, *OTHERS)
LEAST_COSINE = {"fp32": 0.99999, "bf16": 0.99, "int8": 0.99}
CHECKED_BOXES = 20
GFLOP = 1826
"""Of one image, as `torch.utils.flop_counter` counts the plain path."""


def network(name: str) -> nn.Module:
    with torch.device("meta"):
        return importlib.import_module(view_module(name)).DETECTORS[name].network()


def seeded_weights(name: str) -> dict[str, torch.Tensor]:
    """He's initialisation, with gains that keep activations near 1 through 152 layers."""
    gains = {
        "r101": {"stem.conv1.weight": 0.02, "conv3.norm.weight": 0.15},
        "r152": {"stem.norm.weight": 0.01, "conv3.weight": 0.12},
        "x101": {"conv3.norm.weight": 0.15},
    }[name] | {"anchor_deltas.weight": 0.08, "cls_score.weight": 1.5}
    generator, tensors = torch.Generator().manual_seed(0), {}
    for key, like in network(name).state_dict().items():
        if not like.is_meta:  # the anchors
            values = like
        elif key.endswith(("running_var", "norm.weight", "bn.weight")):
            values = 0.8 + 0.4 * torch.rand(like.shape, generator=generator)
        else:
            spread = 0.05 if like.ndim == 1 else (2 / like[0].numel()) ** 0.5
            values = spread * torch.randn(like.shape, generator=generator)
        tensors[key] = values * next((gain for end, gain in gains.items() if key.endswith(end)), 1)
    return tensors


def load(name: str, folder: Path) -> View:
    weights = WeightsSearch(name, folder / f"{name}.pth")
    return load_view(ViewRequest(name, weights, CPU, box_rule=BoxRule(100, 100)))


class _Folding(Converter):
    """It folds the norms into the convolutions, and leaves the work to torch's stock operators."""

    packs = False


class Plain:
    """The same networks on stock operators and ROIPool, channels-last and with folded norms."""

    def __init__(self, folder: Path, precision: str) -> None:
        self.views, self.dtype = {name: load(name, folder) for name in VIEWS}, DTYPES[precision]
        for name, view in self.views.items():
            view.model = network(name).eval().requires_grad_(False)
            view.model.load_state_dict(read_checkpoint(view.weights.path), assign=True)
            view.model.to(memory_format=torch.channels_last)
            view.model.pool = lambda maps, boxes, *rest: roi_pool(
                maps.float().contiguous(), [boxes], *rest
            )
            with torch.inference_mode():
                _Folding(CPU, self.dtype, **view.conversion).convert(view.model)

    @torch.inference_mode()
    def extract(self, image: ImageFile) -> dict[str, Regions]:
        decoded = decode_file(image.path, [view.resize for view in self.views.values()])
        found: dict[str, Regions] = {}
        for name, view in self.views.items():
            seen = [Picture(decoded.pixels[view.resize], decoded.height, decoded.width)]
            with autocast(CPU, self.dtype):
                [found[name]] = (
                    view.pool(seen, [found[PRIMARY].boxes]) if found else view.find(seen)
                )
        return found


def ours(folder: Path, precision: str) -> Extractor:
    views = {name: load(name, folder) for name in VIEWS}
    sources = dict.fromkeys(OTHERS, PRIMARY)
    return Extractor(views, sources, Hardware(CPU, DTYPES[precision]))


def extract(extractor: Extractor, image: ImageFile, boxes: np.ndarray | None = None) -> Extracted:
    """Like the plain path, it decodes in this process: a job starts its decoders only once."""
    decoded = decode_file(image.path, extractor.resizes(VIEWS))
    [found] = extractor.run_decoded([(Task(image, VIEWS, boxes), decoded)])
    return found


def check(
    extractor: Extractor, image: ImageFile, plain: dict[str, Regions], precision: str
) -> float:
    """The least cosine to the plain path's features, on some of its boxes."""
    found = extract(extractor, image, plain[PRIMARY].boxes[:CHECKED_BOXES])
    least = min(
        cosines(found[name].regions.features, plain[name].features[:CHECKED_BOXES]).min()
        for name in VIEWS
    )
    if not least >= LEAST_COSINE[precision]:
        raise JobError(f"In {precision}, a region has a cosine of {least} to the plain path's.")
    return float(least)


def same_regions(found: Extracted, plain: dict[str, Regions]) -> float:
    """The share of the plain path's regions that fp32 finds too, with the same features."""
    distances = np.abs(plain[PRIMARY].boxes[:, None] - found[PRIMARY].regions.boxes).max(axis=2)
    same = distances.min(axis=1) < 0.5
    for name in VIEWS:
        features, expected = found[name].regions.features, plain[name].features
        errors = np.linalg.norm(features[distances.argmin(axis=1)] - expected, axis=1)
        same &= errors < 1e-3 * np.linalg.norm(expected, axis=1)
    if same.mean() < 0.95:  # rounding may flip a near tie
        raise JobError(f"In fp32, only {same.mean():.0%} of the regions are the plain path's.")
    return float(same.mean())


def measure(quick: bool) -> Report:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for view in VIEWS:
            torch.save(seeded_weights(view), folder / f"{view}.pth")
        image = ImageFile("photo.jpg", str(folder / "photo.jpg"))
        photograph(640, 480, seed=0).save(image.path, quality=90)
        plains, latest = {p: Plain(folder, p) for p in available() if p != "int8"}, {}
        extractors = {precision: ours(folder, precision) for precision in available()}

        def run_plain(precision: str) -> int:
            plains[precision].extract(image)
            return 1

        def run(precision: str) -> int:
            latest[precision] = extract(extractors[precision], image)
            return 1

        # This and the checks are the warm-up.
        expected = {p: plain.extract(image) for p, plain in plains.items()}["fp32"]
        checks = {f"{p}_cosine": check(it, image, expected, p) for p, it in extractors.items()}
        contenders = {f"plain {p}": Contender(partial(run_plain, p), p, GFLOP) for p in plains}
        contenders |= {f"ours {p}": Contender(partial(run, p), p, GFLOP) for p in extractors}
        rates = in_turn(contenders, rounds=3 if quick else 7, warm=True)
    checks["fp32_same_regions"] = same_regions(latest["fp32"], expected)
    speeds = {name: rate.per_second for name, rate in rates.items()}
    best = max(speeds[f"ours {p}"] for p in extractors) / max(speeds[f"plain {p}"] for p in plains)
    ratios = {"fp32_vs_plain": speeds["ours fp32"] / speeds["plain fp32"], "best_vs_plain": best}
    return Report(rates, ratios, checks)


main = benchmark(measure)

if __name__ == "__main__":
    main()
