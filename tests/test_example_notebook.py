import json
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

NOTEBOOK = Path(__file__).parents[1] / "examples" / "probe_and_attention.ipynb"


def test_the_notebooks_probe_beats_guessing_and_it_draws_a_words_attention(trained, monkeypatch):
    monkeypatch.chdir(trained)
    plt.switch_backend("agg")
    names = {}
    for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    plt.close(names["figure"])
    assert names["accuracy"] > names["baseline"]
    attention, (_, heat) = names["attention"], names["axes"].images
    covering = attention.boxes[:, :2].sum(axis=1) == 0  # the regions at the top left corner
    assert heat.get_array()[0, 0] == pytest.approx(attention.weights[-1, covering].sum())
