"""Lower precision, too little memory and a GPU, as the captioner's callers meet them."""

import pickle
from contextlib import chdir
from functools import partial

import pytest
import torch

from caption.decoding import workers
from caption.inference.explaining import explain
from caption.inference.writer import CaptionWriter, SamplingOptions
from caption.models.inputs import read_records
from caption.models.transformer import MultimodalTransformer
from caption.saving.saved_model import SavedModel
from caption.speed import training
from caption.training import gradients
from extract.store.store import FeatureStore
from multiview_core.errors import JobError
from tests.pipelines.training_runs import (
    BOTH_PHASES,
    after_step,
    assert_same_run,
    terminate,
    uneven_data,
)
from tests.support import lines, run, sets, toy_data

CPU = torch.device("cpu")
PROBES = [1, 1]  # the speed pass compares the plain and the fast model on one image


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """A model, features, and the captions that it has learnt for them."""
    with chdir(folder := tmp_path_factory.mktemp("toy")):
        captions = toy_data(folder)
        run("caption-train", *sets(epochs=20), "--device", "cpu")
    store, model = FeatureStore(folder / "features"), SavedModel.load(folder / "run", CPU)
    return model, [[read_records(store, key, store.views)] for key in captions], captions


def write(writer, images):
    return [
        it.text
        for it in writer.write(images, writer.decoding(SamplingOptions()), SamplingOptions())
    ]


def limit_memory(monkeypatch, images):
    """Gives the sizes of the batches that are tried."""
    honest, tried = MultimodalTransformer.encode, []

    def encode(self, views, maps=None):
        tried.append(views[0].packing.images)
        if tried[-1] > images:
            raise torch.OutOfMemoryError
        return honest(self, views, maps)

    monkeypatch.setattr(MultimodalTransformer, "encode", encode)
    return tried


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_each_precision_writes_and_explains_the_learnt_captions(toy, dtype):
    model, images, captions = toy
    before, writer = model.fingerprint(), CaptionWriter([model], CPU, dtype)
    assert write(writer, images) == list(captions.values())
    explained = explain(writer, images[0][0], writer.decoding(SamplingOptions()))
    assert "".join(explained.words) == captions["000.jpg"]
    assert explained.maps["guided"][0].sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert model.fingerprint() == before


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_workers_write_the_learnt_captions(toy, dtype, monkeypatch, request):
    model, images, captions = toy
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    monkeypatch.setattr(workers, "FEWEST_IMAGES", 8)
    tried = limit_memory(monkeypatch, 100)
    assert write(CaptionWriter([model], CPU, dtype), images) == list(captions.values())
    assert tried == [*PROBES, 24, 24]


def test_a_model_that_has_captioned_can_still_be_sent_to_another_process(toy):
    model, images, captions = toy
    write(CaptionWriter([model], CPU, torch.float32), images)
    received = pickle.loads(pickle.dumps(model))
    assert write(CaptionWriter([received], CPU, torch.float32), images) == list(captions.values())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resuming_on_the_fast_kernels_equals_an_unbroken_run(tmp_path, monkeypatch, precision):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "SMALLEST_FOR_ONEDNN", 0)
    uneven_data(tmp_path)
    flags = [*BOTH_PHASES, *sets(dropout=0.1, attention_dropout=0.1), "--device", "cpu"]
    flags += ["--precision", precision]
    run("caption-train", *flags, "--out", "unbroken")
    for steps in (3, 11):  # once in each phase
        with after_step(steps, terminate):
            run("caption-train", *flags, status=1)
    assert "Resuming at step 2 of 6 in epoch 3" in run("caption-train", *flags).stderr
    assert_same_run("run", "unbroken")


def test_training_refuses_int8_before_it_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_data(tmp_path)
    refused = run("caption-train", "--precision", "int8", status=2)
    assert "cannot be trained in int8" in refused.stderr
    assert not (tmp_path / "run").exists()


def test_captioning_goes_on_in_smaller_batches(toy, monkeypatch):
    model, images, captions = toy
    tried, writer = limit_memory(monkeypatch, 15), CaptionWriter([model], CPU, torch.float32)
    assert write(writer, images) == write(writer, images) == list(captions.values())
    assert tried == [*PROBES, 48, 24, *[12] * 8]
    limit_memory(monkeypatch, 0)
    with pytest.raises(JobError, match="too little free memory"):
        write(writer, images)


def test_training_goes_on_in_smaller_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uneven_data(tmp_path)
    flags = [*BOTH_PHASES, "--device", "cpu"]
    run("caption-train", *flags, *sets(accumulation=4), "--out", "told")
    honest, most = gradients.Gradients._backward, 4

    def backward(self, outcome, weight):
        honest(self, outcome, weight)  # gradients are left behind
        if tried[-1] > most:
            raise torch.OutOfMemoryError

    tried = limit_memory(monkeypatch, 100)
    monkeypatch.setattr(gradients.Gradients, "_backward", backward)
    assert "accumulation=4" in run("caption-train", *flags).stderr
    assert_same_run("run", "told")
    most = 0
    refused = run("caption-train", *flags, "--overwrite", status=1)
    assert "one image at a time" in refused.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("sampler", ["random", "beam"])
def test_a_gpu_trains_in_both_phases_and_captions(tmp_path, monkeypatch, sampler):
    monkeypatch.chdir(tmp_path)
    captions, flags = toy_data(tmp_path), ["--device", "cuda", "--precision", "fp16"]
    run("caption-train", *sets(self_critical_epochs=1, sampler=sampler), *flags)
    found = lines(run("caption-images", "--features", "features", *flags).stdout)
    assert {line["image"]: line["caption"] for line in found} == captions
