"""Photos per second through the image tower of `siglip2`, beside transformers and two runtimes.

ONNX Runtime and OpenVINO run the stock network, exported to ONNX, in fp32. Ours also normalises the
pixels and pools the cells. It stops unless every contender gives the stock network's summaries.
"""

import copy
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Contender, Report, batched, benchmark, best_of, in_turn
from benchmarks.precision import available, cosines
from benchmarks.scenes import photograph
from extract.views.base import Picture, View, ViewRequest
from extract.views.registry import load_view
from multiview_core.errors import JobError
from multiview_core.speed.hardware import CPU, DTYPES, Hardware, autocast
from multiview_core.speed.onednn import float_type
from multiview_core.weights.search import WeightsSearch

VIEW, SIDE, GFLOP = "siglip2", 224, 35.4
PHOTOS = 8
LEAST_COSINE = {"fp32": 0.9999, "bf16": 0.99, "int8": 0.98}

Tower = Callable[[slice], np.ndarray]
"""It returns the summaries of some of the photos."""


def onnx_runtime(path: Path, pixels: np.ndarray) -> Tower:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda part: session.run(None, {"pixels": pixels[part]})[1]


def open_vino(path: Path, pixels: np.ndarray, size: int) -> Tower:
    """It is compiled for one batch size."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape([size, *pixels.shape[1:]])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = core.compile_model(model, "CPU", settings | {"ENABLE_CPU_PINNING": False})
    return lambda part: compiled(pixels[part])[1]


def ours(view: View, pictures: list[Picture], precision: str) -> Tower:
    view, dtype = copy.copy(view), DTYPES[precision]
    if view.prepare(CPU, dtype) != dtype:
        raise JobError(f"The fast copy in {precision} failed its check.")

    def tower(part: slice) -> np.ndarray:
        with torch.inference_mode(), autocast(CPU, float_type(dtype)):
            return np.array([regions.summary for regions in view.find(pictures[part])])

    return tower


def all_photos(tower: Tower, size: int) -> np.ndarray:
    return np.concatenate([tower(slice(start, start + size)) for start in range(0, PHOTOS, size)])


def measure(quick: bool) -> Report:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so OpenVINO uses a stub
    view: Any = load_view(ViewRequest(VIEW, WeightsSearch(VIEW), CPU))
    scenes = (photograph(640, 480, seed).resize((SIDE, SIDE)) for seed in range(PHOTOS))
    pictures = [Picture(np.asarray(scene), SIDE, SIDE) for scene in scenes]
    inputs, sizes = view.inputs(pictures).contiguous(), (1, 8) if quick else (1, 2, 4, 8)
    stock = torch.inference_mode()(lambda part: view.model(inputs[part]).pooler_output.numpy())
    expected, checks = stock(slice(None)), {}

    def contender(name: str, precision: str, towers: dict[int, Tower]) -> Contender:
        checks[f"{name} cosine"] = least = cosines(all_photos(towers[8], 8), expected).min()
        if not least >= LEAST_COSINE[precision]:
            raise JobError(f"A summary of {name} has a cosine of {least} to the stock network's.")
        return best_of(*batched(lambda n: len(all_photos(towers[n], n)), sizes, precision, GFLOP))

    at_any_size = partial(dict.fromkeys, sizes)
    with tempfile.TemporaryDirectory() as folder:
        path, pixels = Path(folder, "tower.onnx"), inputs.numpy()
        axes = {"input_names": ["pixels"], "dynamic_axes": {"pixels": [0]}}
        torch.onnx.export(view.model, (inputs[:2],), path, dynamo=False, **axes)
        peers = {
            "transformers": at_any_size(stock),
            "onnxruntime": at_any_size(onnx_runtime(path, pixels)),
            "openvino": {size: open_vino(path, pixels, size) for size in sizes},
        }
    contenders = {name: contender(name, "fp32", towers) for name, towers in peers.items()}
    for precision in available():
        towers = at_any_size(ours(view, pictures, precision))
        contenders[f"ours {precision}"] = contender(f"ours {precision}", precision, towers)
    rates = in_turn(contenders, rounds=5 if quick else 15, warm=True)

    speed = {name.removeprefix("ours "): rate.per_second for name, rate in rates.items()}
    default = next(name for name, it in DTYPES.items() if it == Hardware.choose("cpu", None).dtype)
    ratios = {
        "fp32_vs_best_runtime": speed["fp32"] / max(speed["onnxruntime"], speed["openvino"]),
        "best_vs_torch": max(speed[name] for name in available()) / speed["transformers"],
        "default_vs_best_float": speed[default] / max(speed["fp32"], speed.get("bf16", 0)),
    }
    return Report(rates, ratios, checks)


main = benchmark(measure)

if __name__ == "__main__":
    main()
