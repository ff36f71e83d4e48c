"""The package in examples/plugin, installed as a user would install it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from caption.saving.architectures import ARCHITECTURES
from pipelines.commands.demo import draw_scenes, write_captions
from tests.support import lines, run, sets

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_captions(Path("captions.csv"), captions := draw_scenes(Path("images"), 40))
    yield captions
    ARCHITECTURES.pop("gru", None)
    sys.modules.pop("own_view", None)


@pytest.mark.slow
def test_the_example_extracts_trains_and_captions(scenes, tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    install = "install", "--quiet", *offline, "--target", tmp_path / "site", source
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    with pytest.MonkeyPatch.context() as installed:
        installed.syspath_prepend(tmp_path / "site")
        run("extract-features", "--backbones", "gabor")
        run("caption-train", *sets(architecture="gru"))
        run("caption-train", "--out", "transformer", *sets(epochs=1))
        found = lines(run("caption-images", "images").stdout)
        from_store = lines(run("caption-images", "--features", "features").stdout)
    assert [row["caption"] for row in found] == [row["caption"] for row in from_store]
    right = [row["caption"].split()[-2:] == scenes[row["image"]].split()[-2:] for row in found]
    assert sum(right) >= 36  # the colour of the background

    del ARCHITECTURES["gru"]
    assert "entry point 'gru'" in run("caption-images", "images", status=2).stderr
    refusal = run("caption-images", "images", "--model", "transformer", status=2).stderr
    assert "gabor is a plug-in of the package 'caption-plugin'" in refusal
    run("caption-images", "--features", "features", "--model", "transformer")


def test_each_example_is_under_60_lines():
    lengths = [len(path.read_text().splitlines()) for path in EXAMPLE.glob("caption_plugin/*.py")]
    assert len(lengths) == 3 and max(lengths) < 60


def install_view(monkeypatch, body):
    """Make the view `own` a plug-in whose function has this body."""
    (metadata := Path("site/own-1.dist-info")).mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Name: own\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[multiview_caption.views]\nown = own_view:make\n")
    Path("site/own_view.py").write_text(f"import torch\nfrom torch import nn\ndef make(): {body}")
    monkeypatch.syspath_prepend(Path("site").absolute())
    sys.modules.pop("own_view", None)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return nn.Conv2d(3, 4, 32, 32)", "other weights each time"),
        ("return nn.Flatten()", "must give a map [B, C, h, w], not [1, 150528]"),
        ("return 3", "must return an nn.Module, not int"),
        ("import absent", "No module named 'absent'"),
    ],
)
def test_a_faulty_view_is_refused_before_a_store_is_made(scenes, monkeypatch, body, message):
    install_view(monkeypatch, body)
    assert message in run("extract-features", "--backbones", "own", status=2).stderr
    assert not Path("features").exists()


def test_a_view_whose_weights_changed_cannot_add_to_its_store(scenes, monkeypatch):
    install_view(monkeypatch, "torch.manual_seed(1); return nn.Conv2d(3, 4, 32, 32)")
    run("extract-features", "--backbones", "own")
    install_view(monkeypatch, "torch.manual_seed(22); return nn.Conv2d(3, 4, 32, 32)")
    draw_scenes(Path("images"), 41)
    assert "weights is" in run("extract-features", status=2).stderr


def test_a_name_is_never_imported(scenes):
    refusal = run("extract-features", "--backbones", "torch.nn:Identity", status=2).stderr
    assert "There is no view" in refusal and "multiview_caption.views" in refusal
