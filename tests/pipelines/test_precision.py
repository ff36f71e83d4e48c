"""Which precision each command runs in. Every other test sets fp32."""

from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from extract.store.store import FeatureStore
from extract.views.base import View
from multiview_core.errors import InputError
from multiview_core.speed import PRECISION_VARIABLE, onednn
from multiview_core.speed.hardware import Hardware
from pipelines import load_model
from pipelines.commands.demo import draw_scenes, write_captions
from tests.support import run, sets


def choose_precision(name, device):
    with mock.patch("torch.backends.mps.is_available", lambda: True):
        return Hardware.choose(device, name).dtype


@pytest.fixture(autouse=True)
def no_default(monkeypatch):
    monkeypatch.delenv(PRECISION_VARIABLE)


def test_the_flag_beats_the_variable_and_that_the_hardware(monkeypatch):
    for has_bf16, default in ((False, torch.float32), (True, torch.bfloat16)):
        monkeypatch.setattr(onednn, "has_fast_bf16", partial(bool, has_bf16))
        assert choose_precision(None, "cpu") == default
    assert choose_precision(None, "mps") == torch.float32
    monkeypatch.setenv(PRECISION_VARIABLE, "fp16")
    assert choose_precision(None, "cpu") == torch.float16
    assert choose_precision("fp32", "cpu") == torch.float32
    monkeypatch.setenv(PRECISION_VARIABLE, "half")
    with pytest.raises(InputError, match=f"{PRECISION_VARIABLE} is one of .*not 'half'"):
        choose_precision(None, "cpu")


@pytest.mark.parametrize(
    ("vendor", "instructions", "fast"),
    [
        ("AuthenticAMD", {"avx512_bf16"}, True),
        ("AuthenticAMD", set(), False),
        ("GenuineIntel", {"avx512_bf16"}, False),
        ("GenuineIntel", {"avx512_bf16", "amx_tile"}, True),
    ],
)
def test_bf16_counts_as_fast_only_where_it_is(monkeypatch, tmp_path, vendor, instructions, fast):
    (info := tmp_path / "cpuinfo").write_text(f"vendor_id\t: {vendor}\n")
    monkeypatch.setattr(onednn, "_CPU_INFO", info)
    monkeypatch.setattr(onednn, "_has", instructions.__contains__)
    monkeypatch.setattr(onednn.platform, "machine", lambda: "x86_64")
    assert onednn.has_fast_bf16.__wrapped__() == fast


def test_int8_is_refused_where_it_is_not_fast(monkeypatch):
    monkeypatch.setattr(onednn, "has_int8", lambda: True)
    assert choose_precision("int8", "cpu") == torch.int8
    with pytest.raises(InputError, match=r"the device is mps\. Use --precision fp32"):
        choose_precision("int8", "mps")
    monkeypatch.setattr(onednn, "has_int8", lambda: False)
    with pytest.raises(InputError, match="AVX2 instructions, and this one lacks them"):
        choose_precision("int8", "cpu")


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_the_probes_agree_with_the_kernel():
    flags = Path("/proc/cpuinfo").read_text().split()
    assert onednn.has_bf16() == bool({"avx512_bf16", "bf16"}.intersection(flags))
    assert onednn.has_int8() == ("avx2" in flags)


@pytest.fixture
def extract(tmp_path, monkeypatch, offline_views):
    """Extracts with a small `r101` and with `r18`, as on a CPU that has bf16."""
    pytest.importorskip("detectron2")
    from tests.extract.views.test_published import Small

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(onednn, "has_fast_bf16", lambda: True)
    small = Small("r101", tmp_path, monkeypatch, stem_width=16)
    torch.save(small.tensors, small.path)
    write_captions(Path("captions.csv"), draw_scenes(Path("images"), 4))
    flags = "--backbones", "r101,r18", "--weights", f"r101={small.path}", "--image-size", "r101=48"
    return partial(run, "extract-features", *offline_views("r18"), *flags, "--device", "cpu")


def recorded(path):
    store = FeatureStore(path)
    return [store.info(view).provenance["precision"] for view in store.views]


def test_the_papers_detectors_stay_in_fp32_unless_asked(extract, monkeypatch):
    types, prepare = [], View.prepare

    def spy(view, device, dtype):
        types.append(dtype)
        return prepare(view, device, dtype)

    monkeypatch.setattr(View, "prepare", spy)
    assert "r101 runs in float32" in extract().stderr
    extract("--precision", "bf16", "--out", "asked")
    assert recorded("features") == ["float32", "bfloat16"] and recorded("asked") == ["bfloat16"] * 2
    run("caption-train", "--precision", "fp32", *sets(epochs=1))
    for precision in (None, "bf16"):
        flags = ["images/scene-000.png", "--device", "cpu"]
        flags += ["--precision", precision] if precision else []
        run("caption-images", *flags)
        run("caption-report", *flags, "--out", f"{precision}.html")
        load_model(precision=precision, device="cpu")
    default, asked = [torch.float32, torch.bfloat16], [torch.bfloat16] * 2
    assert types == default + asked + default * 3 + asked * 3


def test_int8_is_for_detectors_and_ignores_the_other_images(extract, monkeypatch):
    if not onednn.has_int8():
        pytest.skip("needs AVX2")
    monkeypatch.setattr(onednn, "has_fast_bf16", lambda: False)
    assert "r18 runs in float32" in extract("--precision", "int8").stderr
    extract("images/scene-002.png", "--precision", "int8", "--out", "alone")
    assert recorded("features") == ["int8", "float32"]
    together, alone = (FeatureStore(path).read("scene-002.png") for path in ("features", "alone"))
    assert np.array_equal(together.regions.features, alone.regions.features)


def test_the_pipeline_refuses_int8_before_it_extracts(tmp_path):
    write_captions(tmp_path / "captions.csv", draw_scenes(tmp_path / "images", 4))
    flags = "--captions", tmp_path / "captions.csv", "--out", tmp_path / "out"
    said = run("caption-pipeline", tmp_path / "images", *flags, "--precision", "int8", status=2)
    assert "trained in int8" in said.stderr and not (tmp_path / "out").exists()
