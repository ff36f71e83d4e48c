"""The image's entry point, with temporary folders for its mounts, and the files that use it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pipelines.commands import container
from pipelines.jobs import fetching
from pipelines.models.locating import GENERAL
from tests.support import lines

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"


@pytest.fixture
def mounts(tmp_path, trained, monkeypatch):
    """Two photos and a broken one in `images`, a model in `model`, and an empty `out`."""
    for name in ("IMAGES", "MODEL", "OUT"):
        monkeypatch.setattr(container, name, tmp_path / name.lower())
    container.IMAGES.mkdir()
    container.OUT.mkdir()
    for photo in sorted((trained / "images").iterdir())[:2]:
        shutil.copy(photo, container.IMAGES)
    (container.IMAGES / "broken.jpg").write_text("not a photo")
    container.MODEL.symlink_to(trained / "run")
    monkeypatch.setattr(container, "MOUNT_TABLE", tmp_path / "mountinfo")
    mount(container.IMAGES, container.MODEL, container.OUT)
    monkeypatch.chdir(container.OUT)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return tmp_path


def mount(*folders):
    rows = (f"36 35 8:1 /host {folder} rw - ext4 /dev/sda1 rw\n" for folder in ("/", *folders))
    container.MOUNT_TABLE.write_text("".join(rows))


def enter(*arguments):
    try:
        return container.main(list(map(str, arguments)))
    except SystemExit as end:
        return end.code


def captioned(path):
    return sorted(line["image"] for line in lines(path))


def test_no_arguments_caption_the_mounted_folder(mounts):
    assert enter() == 3
    assert captioned(mounts / "out/captions.jsonl") == ["scene-000.png", "scene-001.png"]
    assert captioned(mounts / "out/captions.jsonl.skipped.jsonl") == ["broken.jpg"]


@pytest.mark.parametrize(
    "line", ["", "--out mine.csv", "extract-features", "feature-store merge /a /b --out joined"]
)
def test_an_output_that_would_be_lost_with_the_container_is_refused(mounts, capsys, line):
    mount(container.IMAGES, container.MODEL, container.OUT / "other")
    assert enter(*line.split()) == 2
    assert "Nothing is mounted" in capsys.readouterr().err
    assert not any(container.OUT.iterdir())


def test_with_no_mount_on_model_the_model_is_general(mounts, monkeypatch):
    container.MODEL.rename(mounts / "out/run")
    container.MODEL.mkdir()
    mount(container.IMAGES, container.OUT)
    asked = []
    monkeypatch.setattr(fetching, "fetch_weights", lambda model, **_: asked.extend(model) or [])
    assert enter("fetch-weights") == 0
    assert asked == [GENERAL]


def test_flags_replace_the_defaults(mounts, trained, capsys):
    assert enter("--features", trained / "features", "--format=csv") == 0
    assert len((mounts / "out/captions.csv").read_text().splitlines()) == 41
    container.MODEL.unlink()
    capsys.readouterr()
    photo = mounts / "images/scene-001.png"
    assert enter("caption-images", photo, f"--model={trained / 'run'}") == 0
    assert captioned(capsys.readouterr().out) == ["scene-001.png"]


@pytest.mark.parametrize(
    "line", ["", "--beam 2", "caption-images", "caption-report --out r.html", "fetch-weights"]
)
def test_no_other_model_stands_in_for_an_empty_mount(mounts, capsys, line):
    container.MODEL.rename(mounts / "out/run")
    container.MODEL.mkdir()
    assert enter(*line.split()) == 2
    assert "is empty" in capsys.readouterr().err
    assert [path.name for path in (mounts / "out").iterdir()] == ["run"]


def test_help_and_mistakes_need_no_model(mounts, capsys):
    container.MODEL.unlink()
    assert enter("--help") == 0
    assert capsys.readouterr().out.count("Usage: caption-images") == 1
    assert enter("feature-store", "info", "--help") == 0
    assert "--json" in capsys.readouterr().out
    assert enter("--baem", "2") == 2
    assert "--baem" in capsys.readouterr().err
    assert enter("caption-image") == 2
    assert "caption-images" in capsys.readouterr().err


def test_an_output_folder_that_cannot_be_written_is_refused_at_once(mounts, monkeypatch, capsys):
    monkeypatch.setattr(os, "access", lambda path, mode: path != container.OUT)
    assert enter() == 2
    assert "--user" in capsys.readouterr().err


def test_only_status_3_can_become_success(mounts, capsys):
    os.environ[container.SKIPPED_OK_VARIABLE] = "1"
    assert enter() == 0
    assert enter("--beam", "2") == 2  # the output has other settings
    os.environ[container.SKIPPED_OK_VARIABLE] = "yes"
    assert enter() == 2
    assert "0 or 1" in capsys.readouterr().err


def test_another_program_runs_with_a_home_and_a_temporary_folder_that_it_can_write(tmp_path):
    program = (
        "import sys; from pipelines.commands import container\n"
        f"container.TEMPORARY_FOLDERS = '/absent', {str(tmp_path)!r}\n"
        "container.main(['sh', '-c', 'echo $HOME $TMPDIR; exit 7'])"
    )
    variables = {"PATH": os.defpath, "HOME": "/absent"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert (done.returncode, done.stdout.decode()) == (7, f"{tmp_path} {tmp_path}\n")


def test_the_kubernetes_jobs_succeed_and_caption_each_photo_once(mounts):
    for name in ("caption-job.yaml", "merge-job.yaml"):
        job = yaml.safe_load((DEPLOY / name).read_text())["spec"]
        [main] = job["template"]["spec"]["containers"]
        os.environ.update({variable["name"]: variable["value"] for variable in main["env"]})
        for index in range(job.get("completions", 1)):
            flags = [flag.replace("$(JOB_COMPLETION_INDEX)", str(index)) for flag in main["args"]]
            assert enter(*flags) == 0
        container.MODEL.unlink(missing_ok=True)  # merging mounts none
    assert captioned(mounts / "out/captions.jsonl") == ["scene-000.png", "scene-001.png"]
    assert captioned(mounts / "out/captions.jsonl.skipped.jsonl") == ["broken.jpg"]
