from dataclasses import replace
from pathlib import Path

from multiview_core.weights.search import WeightsFile, WeightsSearch


def test_a_recorded_path_that_cannot_be_read_leads_on_to_the_download(tmp_path):
    (tmp_path / "fetched").write_bytes(b"weights")
    fetched = WeightsFile.at(tmp_path / "fetched")
    recorded = replace(fetched, path=Path("x" * 5000))  # looking at it raises, even for root
    assert WeightsSearch("r18", recorded=recorded).find(lambda: fetched.path) == fetched
