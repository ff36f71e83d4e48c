"""Each cluster here listens on loopback only, and asks nothing of any other host."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch

from multiview_core.jobs.options import JobOptions
from multiview_core.speed import PRECISION_VARIABLE
from pipelines.commands.demo import draw_scenes
from pipelines.jobs import ray_cluster
from tests.jobs import assert_each_record_once, assert_same_captions, assert_same_features
from tests.support import lines, run


@pytest.fixture(scope="module")
def cluster():
    """A head with one CPU."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (ray_cluster.PRIVATE_RAY | ray_cluster.private_home()).items():
            patch.setenv(name, value)
        cluster_utils = pytest.importorskip("ray.cluster_utils")
        brisk = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        head = {"num_cpus": 1, "include_dashboard": False, "_system_config": brisk}
        cluster = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
        assert cluster.address.startswith("127.0.0.1:")
        yield cluster
        cluster.shutdown()


@pytest.fixture
def doomed_node(cluster, monkeypatch):
    """A second node with one CPU. It is killed once both workers have answered, and are busy."""
    import ray

    node, honest, killed = cluster.add_node(num_cpus=1), ray_cluster._next_results, []
    answered = set()

    def next_results(pool):
        if len(answered) == 2 and not killed:
            assert not pool.has_free()
            for processes in node.all_processes.values():
                for info in processes:
                    os.kill(info.process.pid, signal.SIGKILL)
            killed.append(node)
        results = honest(pool)
        if not killed:
            answered.add(pool._idle_actors[-1]._actor_id)
        return results

    monkeypatch.setitem(ray_cluster.CHUNK_IMAGES, "cpu", 8)
    monkeypatch.setattr(ray_cluster, "_next_results", next_results)
    yield
    assert killed and not ray.is_initialized()
    cluster.worker_nodes.remove(node)


@pytest.mark.slow
def test_extraction_outlives_a_node(photos, cluster, doomed_node, offline_views):
    draw_scenes(Path("images/more"), 120)
    said = run("extract-features", *offline_views(), "--ray", cluster.address, status=3).stderr
    assert "2 workers on 2 nodes" in said
    run("extract-features", *offline_views(), "--out", "alone", status=3)
    assert_same_features("features", "alone")
    assert_each_record_once("features")
    assert len(lines(Path("features/skipped.jsonl"))) == 2


@pytest.mark.slow
def test_captioning_outlives_a_node(photos, cluster, doomed_node):
    draw_scenes(Path("images/more"), 120)
    run("caption-images", "--ray", cluster.address, "--out", "out.jsonl", status=3)
    assert_same_captions(lines(Path("out.jsonl")), lines(run("caption-images", status=3).stdout))
    assert len(lines(Path("out.jsonl.skipped.jsonl"))) == 2


def test_a_workers_error_reaches_the_user_as_a_message(photos, cluster):
    flags = "--ray", cluster.address
    assert "gone.pth" in run("caption-images", *flags, "--weights", "r18=gone.pth", status=2).stderr
    assert "offers a GPU" in run("caption-images", *flags, "--device", "cuda", status=2).stderr


def test_the_nodes_choose_the_default_precision(cluster, monkeypatch):
    monkeypatch.setattr(ray_cluster, "asked_precision", lambda name: name)
    monkeypatch.setenv(PRECISION_VARIABLE, "fp16")  # the nodes, started earlier, have fp32
    with ray_cluster.open_cluster(JobOptions(ray=cluster.address, device="cpu")) as opened:
        assert opened.hardware.dtype == torch.float32


@pytest.mark.slow
def test_a_bare_flag_starts_a_cluster_for_the_job(photos, trained, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    store, before = ("--features", trained / "features"), os.environ["HOME"]
    found = lines(run("caption-images", *store, "--ray").stdout)
    assert_same_captions(found, lines(run("caption-images", *store).stdout))
    assert os.environ["HOME"] == before


def test_wrong_usage_needs_no_cluster(photos, monkeypatch):
    pytest.importorskip("ray")
    assert "IMAGES before" in run("caption-images", "--ray", "images", status=2).stderr
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "'.[ray]'" in run("caption-images", "--ray", status=2).stderr


def test_a_gpu_that_torch_cannot_use_is_not_counted(cluster, caplog):
    if torch.cuda.is_available():
        pytest.skip("needs a machine without CUDA")
    node = cluster.add_node(num_cpus=1, num_gpus=1)
    try:
        with ray_cluster.open_cluster(JobOptions(ray=cluster.address)) as opened:
            assert opened.hardware.device.type == "cpu" and "cannot use CUDA" in caplog.text
    finally:
        cluster.remove_node(node)
