"""The Python API leaves the program that calls it alone, and survives a broken fast path."""

import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch

import pipelines
from multiview_core.speed import onednn

HOST = """
import json, logging, os, random, signal, sys, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy, torch, timm, pillow_heif, matplotlib
from PIL import Image
import pipelines

def state():
    return repr([
        torch.get_num_threads(), torch.get_rng_state().sum(), torch.initial_seed(),
        torch.is_grad_enabled(), numpy.random.get_state()[1].sum(), hash(random.getstate()),
        Image.MAX_IMAGE_PIXELS, logging.root.level, logging.root.handlers,
        signal.getsignal(signal.SIGTERM), os.environ.get("OMP_NUM_THREADS"), os.getcwd(),
    ])

def use(out):
    model = pipelines.load_model("run")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(model.caption, [f"images/scene-00{n}.png" for n in range(8)]))
    pipelines.train(out=out, settings={"epochs": 1, "seed": 5})
    pipelines.caption_images(features="features", out=out + ".jsonl")

torch.set_num_threads(3)
torch.manual_seed(11)
before = state()
use(sys.argv[1] + "/first")
filters = list(warnings.filters)  # other libraries add their own as they are first imported
use(sys.argv[1] + "/second")
with warnings.catch_warnings(record=True) as shown:
    warnings.warn("the host's own")
print(json.dumps([before, state(), filters == warnings.filters, len(shown)]))
"""


@pytest.mark.slow
def test_the_api_changes_no_setting_of_its_host(trained, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-c", HOST, str(tmp_path)]
    before, after, same_filters, warnings = json.loads(
        subprocess.check_output(command, cwd=trained, env=environment)
    )
    assert after == before and same_filters and warnings == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")
def test_a_view_with_a_broken_operator_gives_the_same_features(
    trained, tmp_path, monkeypatch, caplog
):
    stored = pipelines.FeatureStore(trained / "features")
    honest = onednn.convolution
    monkeypatch.setattr(onednn, "convolution", lambda *given: torch.neg(honest(*given)))
    pipelines.extract_features(
        trained / "images/scene-000.png",
        tmp_path / "features",
        backbones=["r18"],
        weights={"r18": stored.info("r18").provenance["weights_path"]},
        image_sizes={"r18": 64},
    )
    found, expected = (
        store.read("scene-000.png", "r18").regions.features
        for store in (pipelines.FeatureStore(tmp_path / "features"), stored)
    )
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)  # a step of fp16
    (line,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert line.startswith("The view r18 runs on its plain, slower layers")
