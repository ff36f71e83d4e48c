from datetime import datetime
from unittest.mock import Mock

import pytest

from pipelines.jobs import captioning as job
from pipelines.process import console
from tests.support import lines, run, sets


@pytest.mark.parametrize(
    ("command", "verb"), [("caption-images", "captioned"), ("extract-features", "extracted")]
)
def test_json_lines_end_with_a_summary(photos, offline_views, monkeypatch, command, verb):
    monkeypatch.setattr(console, "PLAIN_INTERVAL_SECONDS", 0)
    flags = [*(offline_views() if verb == "extracted" else ()), "--out", "out"]
    run(command, "images/scene-000.png", *flags)
    log = lines(run(command, *flags, "--log-format", "json", status=3).stderr)
    assert all(datetime.fromisoformat(line["time"]).tzinfo and line["message"] for line in log)
    assert [it["image"] for it in log if it["event"] == "skipped"] == ["empty.jpg", "words.jpg"]
    assert [it["done"] for it in log if it["event"] == "progress"][-1] == 41
    summary = log[-1]
    assert [summary[name] for name in ("event", verb, "already_done", "skipped")] == [
        *("summary", 39, 1, 2)
    ]
    assert summary["per_second"] == pytest.approx(39 / summary["seconds"])


def test_training_logs_each_epoch_and_a_summary(photos, trained):
    data = "--features", trained / "features", "--captions", trained / "captions.csv"
    said = run("caption-train", *data, "--out", "new", *sets(epochs=2), "--log-format", "json")
    log = lines(said.stderr)
    assert [line["epoch"] for line in log if line["event"] == "epoch"] == [1, 2]
    assert log[-1]["event"] == "summary" and log[-1]["per_second"] > 0


def test_errors_are_json_too_and_keep_their_status(photos, monkeypatch):
    monkeypatch.setenv("MULTIVIEW_CAPTION_LOG_FORMAT", "json")
    (line,) = lines(run("feature-store", "info", "nowhere", status=2).stderr)
    assert (line["level"], line["status"]) == ("error", 2) and "nowhere" in line["message"]
    monkeypatch.setattr(job, "list_images", lambda *arguments: 1 / 0)
    (line,) = lines(run("caption-images", status=1).stderr)
    assert "ZeroDivisionError" in line["traceback"]


def test_results_that_come_in_a_burst_do_not_inflate_the_rate(monkeypatch):
    monkeypatch.setattr(console, "time", Mock(monotonic=Mock(side_effect=[0, 7.8, 8])))
    meter = console._Meter(16, "images")
    meter.advance(4)
    meter.advance(4)
    assert str(meter) == "8/16 images, 1.00/s, 0:00:08 left"
