import os
import pickle
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from multiview_core.errors import InputError
from multiview_core.weights.checkpoint import load_strictly, read_checkpoint

TENSORS = {"a.weight": torch.arange(600.0).view(20, 30), "a.bias": torch.ones(20)}
ARRAYS = {name: tensor.numpy() for name, tensor in TENSORS.items()}
TRAINING = {"optimizer": {"state": {0: {"momentum": torch.ones(2)}}}, "best": np.float64(0.5)}

save_legacy = partial(torch.save, _use_new_zipfile_serialization=False)


def save_pickle(content, path, protocol=2):
    path.write_bytes(pickle.dumps(content, protocol))


save_framed = partial(save_pickle, protocol=4)


def save_as_numpy_1(content, path, save):
    save(content, path)
    assert b"numpy._core" in path.read_bytes() or np.__version__ < "2"
    path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))


FORMATS = {
    "safetensors": partial(safetensors.torch.save_file, TENSORS),
    "bare": partial(torch.save, OrderedDict(TENSORS)),
    "model": partial(torch.save, {"model": TENSORS, **TRAINING}),
    "state_dict": partial(save_legacy, {"state_dict": TENSORS, **TRAINING}),
    "arrays": partial(torch.save, {"model": ARRAYS}),
    "old arrays": partial(save_as_numpy_1, {"model": ARRAYS, **TRAINING}, save=save_legacy),
    "old zoo": partial(save_as_numpy_1, {"model": ARRAYS, "__author__": "x"}, save=save_pickle),
    "new zoo": partial(save_pickle, {"model": OrderedDict(ARRAYS)}, protocol=5),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "no-extension"


@pytest.mark.parametrize("save", FORMATS.values(), ids=FORMATS)
def test_reads_by_content_and_notices_any_cut(save, path):
    save(path)
    torch.testing.assert_close(read_checkpoint(path), TENSORS)
    content = path.read_bytes()
    for length in [*range(0, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cut short"):
            read_checkpoint(path)


@pytest.mark.parametrize("save", [torch.save, save_legacy, save_pickle, save_framed])
def test_runs_no_code(save, path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save({"model": ARRAYS, "extra": MakesFolder()}, path)
    with pytest.raises(InputError, match=r"would run code \(\w+\.mkdir\)"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_arrays_of_any_layout_equal_numpys(path, protocol):
    cube = np.arange(24).reshape(2, 3, 4)
    arrays = {"c": cube.astype("f2"), "f": cube.T, "k": cube.transpose(1, 2, 0), "flag": cube > 3}
    arrays |= {"big": cube.astype(">f4"), "strided": cube[:, ::2], "one": np.array(2.5)}
    save_pickle({**arrays, "words": np.array(["a"]), "any": np.array([{}])}, path, protocol)
    read = read_checkpoint(path)
    assert read.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name].numpy(), array)
        assert read[name].numpy().dtype == array.dtype.newbyteorder("=")


def test_an_array_pickled_by_python_2(path):
    path.write_bytes(
        b"\x80\x02}U\x01wcnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x04\x00\x00\xc0?tbs."
    )
    assert read_checkpoint(path)["w"].tolist() == [1.5]


@pytest.mark.parametrize("save", [torch.save, save_pickle])
def test_a_file_cannot_have_numpy_build_an_array_of_objects(save, path):
    class Objects:
        def __reduce__(self):
            return np.ndarray, ((1,), "O", bytes(8))

    save({**ARRAYS, "pointers": Objects()}, path)
    torch.testing.assert_close(read_checkpoint(path), TENSORS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<!DOCTYPE html><html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pickle.dumps([1, 2]), "no named tensors"),
        (b"plain words", "not a checkpoint"),
        (None, "Cannot read"),
    ],
)
def test_names_what_else_a_file_is(path, content, cause):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_checkpoint(path)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_loads_in_the_modules_own_type(path, device):
    with torch.device(device):
        module = nn.ModuleDict({"a": nn.Linear(30, 20)})
    tensors = {name: tensor.half() for name, tensor in TENSORS.items()}
    tensors |= {"b.num_batches_tracked": torch.tensor(3), "head.weight": torch.ones(1)}
    load_strictly(module, tensors, path=path, view="v", ignore=["head.*"])
    torch.testing.assert_close(dict(module.state_dict()), TENSORS)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"a.weight": TENSORS["a.weight"]}, r"1 missing \(a.bias\)"),
        (TENSORS | dict.fromkeys("wxyz", torch.ones(1)), r"4 unexpected \(w; x; y; …\)"),
        (TENSORS | {"a.bias": torch.ones(3)}, r"a.bias is \[3\], not \[20\]"),
    ],
)
def test_loads_all_or_nothing(path, tensors, cause):
    module = nn.ModuleDict({"a": nn.Linear(30, 20)})
    with pytest.raises(InputError, match=f"{cause}.*--weights v=PATH"):
        load_strictly(module, tensors, path=path, view="v")
    assert module["a"].weight.abs().max() < 1
