import importlib.util
import subprocess
import sys

import pytest

SCRIPT = """
import warnings, numpy
from extract.detectors.quiet import quiet
with quiet():
    from detectron2 import model_zoo
    model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_C4_1x.yaml")
    numpy.zeros(1, numpy.int)
    warnings.warn("news")
assert not hasattr(numpy, "int")
"""


@pytest.mark.skipif(not importlib.util.find_spec("detectron2"), reason="needs detectron2")
def test_only_the_known_noise_is_hidden():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (0, "<string>:8: UserWarning: news")
