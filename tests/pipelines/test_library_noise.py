"""Commands hide other libraries' noise, and library functions leave their host's settings alone."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

DETECTRON2 = """
import warnings
from detectron2 import model_zoo
model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_C4_1x.yaml")
warnings.warn("news")
"""
TRANSFORMERS = """
import json, pathlib, torch, transformers
from extract.views.base import ViewRequest
from extract.views.transformers_model import build_model
from multiview_core.weights.search import WeightsFile, WeightsSearch

config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
torch.save(transformers.ResNetModel(config).state_dict(), "weights", pickle_protocol=3)
request = ViewRequest("hf:tiny", WeightsSearch("hf:tiny"), torch.device("cpu"))
settings = json.loads(config.to_json_string())
build_model(request, settings, WeightsFile.at(pathlib.Path("weights")))
"""
AS_A_COMMAND = "from pipelines.process import console; console.set_up()"


def stderr_of(script, folder):
    """The script runs without the variables by which this process has quietened the libraries."""
    quietening = ("_VERBOSITY", "TQDM_DISABLE", "_PROGRESS_BARS")
    variables = {name: value for name, value in os.environ.items() if not name.endswith(quietening)}
    script = f"import os; os.chdir({str(folder)!r}); {script}"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=variables
    )
    assert done.returncode == 0, done.stderr
    return done.stderr.strip()


@pytest.mark.skipif(not importlib.util.find_spec("detectron2"), reason="needs detectron2")
def test_a_command_hides_only_the_known_noise_of_detectron2(tmp_path):
    assert stderr_of(AS_A_COMMAND + DETECTRON2, tmp_path) == "<string>:5: UserWarning: news"


def test_a_model_loads_in_silence_and_leaves_the_settings_of_a_notebook_alone(tmp_path):
    check = (
        "assert transformers.logging.get_verbosity() == transformers.logging.WARNING\n"
        "assert transformers.logging.is_progress_bar_enabled()"
    )
    assert stderr_of("pass" + TRANSFORMERS + check, tmp_path) == ""
