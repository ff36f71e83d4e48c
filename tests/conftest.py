import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import settings

from multiview_core.speed import PRECISION_VARIABLE
from pipelines.commands.demo import draw_scenes, write_captions
from pipelines.process import console
from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Equal results are promised in fp32, so tests and their subprocesses use it on any CPU."""
    os.environ[PRECISION_VARIABLE] = "fp32"
    console.quieten_libraries()  # commands run in this process, after the tests' own imports


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=9, help="Kills in all, in test_kills.py.")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report):
    """A captured log may name a file that is not UTF-8, which xdist's workers can't send."""
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the clone."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own cache and weights."""
    os.environ["MULTIVIEW_CAPTION_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("MULTIVIEW_CAPTION_WEIGHTS", None)


@pytest.fixture(scope="session")
def offline_views(tmp_path_factory):
    """Flags for two views with seeded weights: `r18` (2×2 cells), `timm:test_resnet` (3×3)."""
    folder = tmp_path_factory.mktemp("weights")
    flags = {}
    views = {"r18": ("resnet18", 64), "timm:test_resnet": ("test_resnet", 96)}
    for seed, (name, (architecture, size)) in enumerate(views.items()):
        path = support.random_resnet(folder / f"{seed}.safetensors", seed, architecture)
        flags[name] = ["--weights", f"{name}={path}", "--image-size", f"{name}={size}"]

    def flags_for(*names):
        names = names or flags
        return ["--backbones", ",".join(names), *(f for name in names for f in flags[name])]

    return flags_for


@pytest.fixture(scope="session")
def trained(tmp_path_factory, offline_views):
    """A folder with `images`, `captions.csv`, two-view AMV `features` and a tiny `run`.

    Tests share it, so they must not write to it.
    """
    folder = tmp_path_factory.mktemp("trained")
    write_captions(folder / "captions.csv", draw_scenes(folder / "images", 40))
    support.run(
        "extract-features", folder / "images", "--out", folder / "features", *offline_views()
    )
    with chdir(folder):
        support.run("caption-train")
    return folder


@pytest.fixture
def photos(tmp_path, monkeypatch, trained):
    """A working folder with `run`, and `images` of which 40 are sound and two are not."""
    monkeypatch.chdir(tmp_path)
    for name in ("images", "run"):
        shutil.copytree(trained / name, name)
    Path("images/empty.jpg").touch()
    Path("images/words.jpg").write_text("no photo")


@pytest.fixture(scope="session")
def general():
    """Skip a test that needs the default model, where its view's weights cannot be had."""
    from multiview_core.errors import InputError
    from pipelines.jobs.fetching import fetch_weights

    try:
        fetch_weights(model="general")
    except InputError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("needs the weights of siglip2 from the Hugging Face hub")
