"""From a saved model to its views."""

from pathlib import Path

import pytest

from extract.store.store import FeatureStore
from tests.jobs import assert_same_features
from tests.support import run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_extraction_follows_a_models_recipes_and_no_other_flag(trained):
    flags = trained / "images", "--model", trained / "run"
    assert (
        "Leave those flags out" in run("extract-features", *flags, "--mode", "umv", status=2).stderr
    )
    run("extract-features", *flags)
    assert_same_features("features", trained / "features")
    assert "40 of them done already" in run("extract-features", *flags).stderr


def test_the_pipeline_extracts_what_the_model_that_it_fine_tunes_reads(trained):
    flags = trained / "images", "--captions", trained / "captions.csv", "--metrics", "CIDEr"
    run("caption-pipeline", *flags, "--init", trained / "run", "--set", "epochs=1", "--out", "work")
    assert FeatureStore("work/features").views == FeatureStore(trained / "features").views
    refusal = run("caption-pipeline", *flags, "--init", "nothing", "--out", "other", status=2)
    assert "does not exist" in refusal.stderr and not Path("other").exists()
