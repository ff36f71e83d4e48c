"""Photos per second through the image tower of `siglip2`, beside transformers and two runtimes.

ONNX Runtime and OpenVINO run the stock network, exported to ONNX. Ours also normalises the pixels
and pools the cells. It stops unless every contender gives the stock network's summaries, except for
the runtimes in int8: their plain quantisation spoils this network, so it shows only their speed.
"""

import copy
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Contender, Report, batched, benchmark, best_of, in_turn
from benchmarks.precision import available, cosines
from benchmarks.scenes import photograph
from extract.views.base import Picture, View, ViewRequest
from extract.views.registry import load_view
from extract.views.transformers_model import build_model
from multiview_core.errors import JobError
from multiview_core.speed.hardware import CPU, DTYPES, Hardware, autocast
from multiview_core.speed.onednn import float_type
from multiview_core.weights.search import WeightsSearch

VIEW, GFLOP = "siglip2", 35.4
PHOTOS = 8
RUNTIMES = "onnxruntime", "openvino"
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


def quantized(path: Path, pixels: np.ndarray) -> Path:
    """Write the network with int8 matrix products, in the form that both runtimes take."""
    from onnxruntime.quantization import QuantType, quantize_static

    batches = iter([{"pixels": pixels[:1]}])
    quantize_static(
        path,
        target := path.with_stem("int8"),
        SimpleNamespace(get_next=lambda: next(batches, None)),
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )
    return target


def scenes(view: View) -> list[Picture]:
    size = view.resize.target(640, 480)
    photos = (photograph(640, 480, seed).resize(size) for seed in range(PHOTOS))
    return [Picture(np.asarray(photo), 480, 640) for photo in photos]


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
    network = build_model(view.request, view.architecture["config"], view.weights).vision_model
    pictures = scenes(view)
    inputs, sizes = view.inputs(pictures).contiguous(), (1, 8) if quick else (1, 2, 4, 8)
    stock = torch.inference_mode()(lambda part: network(inputs[part]).pooler_output.numpy())
    expected, checks = stock(slice(None)), {}

    def contender(name: str, precision: str, towers: dict[int, Tower]) -> Contender:
        checks[f"{name} cosine"] = least = cosines(all_photos(towers[8], 8), expected).min()
        may_differ = precision == "int8" and name.startswith(RUNTIMES)
        if not (may_differ or least >= LEAST_COSINE[precision]):
            raise JobError(f"A summary of {name} has a cosine of {least} to the stock network's.")
        return best_of(*batched(lambda n: len(all_photos(towers[n], n)), sizes, precision, GFLOP))

    at_any_size = partial(dict.fromkeys, sizes)
    towers = {("transformers", "fp32"): at_any_size(stock)}
    with tempfile.TemporaryDirectory() as folder:
        paths, pixels = {"fp32": Path(folder, "fp32.onnx")}, inputs.numpy()
        axes = {"input_names": ["pixels"], "dynamic_axes": {"pixels": [0]}}
        torch.onnx.export(network, (inputs[:2],), paths["fp32"], dynamo=False, **axes)
        if "int8" in available():
            paths["int8"] = quantized(paths["fp32"], pixels)
        for precision, path in paths.items():
            towers["onnxruntime", precision] = at_any_size(onnx_runtime(path, pixels))
            towers["openvino", precision] = {size: open_vino(path, pixels, size) for size in sizes}
    for precision in available():
        towers["ours", precision] = at_any_size(ours(view, pictures, precision))
    contenders = {
        f"{program} {precision}": contender(f"{program} {precision}", precision, by_size)
        for (program, precision), by_size in towers.items()
    }
    rates = in_turn(contenders, rounds=5 if quick else 15, warm=True)

    speed = {name.removeprefix("ours "): rate.per_second for name, rate in rates.items()}
    default_dtype = Hardware.choose("cpu", None).dtype
    default = next(name for name, dtype in DTYPES.items() if dtype == default_dtype)
    ratios = {
        "best_vs_torch": max(speed[name] for name in available()) / speed["transformers fp32"],
        "default_vs_best_float": speed[default] / max(speed["fp32"], speed.get("bf16", 0)),
    }
    for precision in paths:
        best = max(speed[f"{runtime} {precision}"] for runtime in RUNTIMES)
        ratios[f"{precision}_vs_best_runtime"] = speed[precision] / best
    return Report(rates, ratios, checks)


main = benchmark(measure)

if __name__ == "__main__":
    main()
