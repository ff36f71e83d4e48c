"""The commands on WebDataset shards, against the same photos as files."""

import csv
import os

import numpy as np
import pytest

from extract.store.store import FeatureStore
from tests.shards import picture, sample, write_shard, write_tar
from tests.support import lines, run, sets


@pytest.fixture(scope="module")
def shards(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    with (trained / "captions.csv").open() as file:
        captions = {row["image"]: row["caption"] for row in csv.DictReader(file)}
    samples = [
        sample(path.stem, path.read_bytes(), captions[path.name], path.suffix[1:])
        for path in sorted((trained / "images").iterdir())
    ]
    for number in range(2):
        write_shard(folder, number, samples[number::2])
    return folder


def test_members_get_the_captions_of_the_same_files(trained, shards):
    def captioned(images):
        output = run("caption-images", images, "--model", trained / "run").stdout
        return {line["image"].rpartition("/")[2]: line["caption"] for line in lines(output)}

    assert captioned(shards) == captioned(trained / "images")


def test_the_pipeline_takes_shards_as_images_and_as_captions(
    trained, shards, offline_views, tmp_path
):
    flags = [*offline_views("r18"), *sets(epochs=1), "--metrics", "CIDEr"]
    run("caption-pipeline", shards, "--captions", shards, "--out", tmp_path, *flags)
    ours, files = FeatureStore(tmp_path / "features"), FeatureStore(trained / "features")
    keys = ours.keys()
    assert len(keys) == 40
    for key in keys:
        expected = files.read(key.rpartition("/")[2], "r18").regions.features
        np.testing.assert_allclose(ours.read(key, "r18").regions.features, expected, 1e-2, 1e-2)
    assert lines(tmp_path / "results.jsonl")[0]["image"] in (tmp_path / "report.html").read_text()


def test_extraction_resumes_and_redoes_only_a_changed_member(offline_views, tmp_path):
    tar, store = tmp_path / "a.tar", tmp_path / "features"
    images = {f"{n}.bmp": picture(n, "BMP") for n in range(3)}

    def extract(status=0):
        return run("extract-features", tar, "--out", store, *offline_views("r18"), status=status)

    content = write_tar(tar, images.items()).read_bytes()
    tar.write_bytes(content[: content.index(images["2.bmp"]) + 9])
    extract(status=3)
    assert [line["image"] for line in lines(store / "skipped.jsonl")] == ["a.tar/2.bmp", "a.tar"]
    tar.write_bytes(content)
    assert "Extracted 1 images" in extract().stderr
    images["1.bmp"] = images["1.bmp"][:-9] + b"\xff" * 9  # of the same size
    write_tar(tar, reversed(images.items()))
    os.utime(tar, (1, 1))
    said = extract().stderr
    assert "Extracted 1 images" in said and "photos again: 'a.tar/1.bmp'" in said
    assert "Extracted 0 images" in extract().stderr


def test_no_member_is_written_outside_the_output_folder(trained, offline_views, tmp_path):
    names = ["../../up.jpg", f"{tmp_path}/absolute.jpg", "fine.jpg"]
    tar = write_tar(tmp_path / "in/a.tar", [(name, picture(0)) for name in names])
    out = tmp_path / "deep/out"
    flags = ["--model", trained / "run", "--format", "txt", "--out", out / "texts"]
    run("caption-images", tar, *flags, status=3)
    assert "Give --out a folder" in run("caption-images", tar, *flags[:4], status=2).stderr
    run("extract-features", tar, "--out", out / "store", *offline_views("r18"))
    run("feature-store", "export", out / "store", "--format", "npz", "--out", out / "npz")
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path != tar]
    assert all(path.relative_to(out).parts[0] in ("texts", "store", "npz") for path in files)
    assert len(list((out / "npz").rglob("*.npz"))) == 3
    assert (out / "texts/a.tar/fine.txt").exists()
