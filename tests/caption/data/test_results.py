import csv
import json

import pytest

from caption.data.results import read_results
from multiview_core.errors import InputError

RESULTS = {"trip/a.v1.jpg": 'a dog, a "cat"', "é b.png": "un café\u2028noir"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(tmp_path, encoding):
    records = [{"image_id": 7, "image": k, "caption": v, "score": -1.5} for k, v in RESULTS.items()]
    text = "".join(json.dumps(record, ensure_ascii=False) + "\r\n\r\n" for record in records)
    (tmp_path / "out").write_bytes(text.encode(encoding))
    assert read_results(tmp_path / "out") == RESULTS


@pytest.mark.parametrize("indent", [None, 2])
def test_coco_ids_keep_their_type(tmp_path, indent):
    records = [{"id": 9, "image_id": 1, "caption": "a dog"}, {"image_id": "2", "caption": ""}]
    write(tmp_path, {"out": json.dumps(records, indent=indent)})
    assert read_results(tmp_path / "out") == {1: "a dog", "2": ""}


def test_a_key_that_is_a_number_stays_text_beside_its_id(tmp_path):
    write(tmp_path, {"out": '{"image": "42", "image_id": 42, "caption": "a dog"}'})
    assert read_results(tmp_path / "out") == {"42": "a dog"}


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_loses_only_the_formula_guard(tmp_path, delimiter):
    rows = [*RESULTS.items(), ("'=1.jpg", "'-5 degrees"), ("'x.jpg", "'90s car")]
    with (tmp_path / "out.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([("image", "caption", "score"), *((*row, -1.5) for row in rows)])
    expected = RESULTS | {"=1.jpg": "-5 degrees", "'x.jpg": "'90s car"}
    assert read_results(tmp_path / "out.csv") == expected


def test_sidecars_beside_their_images(tmp_path, caplog):
    images = dict.fromkeys(["trip/a.v1.jpg", "b.jpg", "b.png", "c.jpg", "d.jpg", "._b.jpg"], "")
    texts = {"trip/a.v1.txt": "a dog\n", "b.txt": "a cat", "c.jpg.txt": "", "._b.txt": "junk"}
    others = {"notes.txt": "to do", "metadata.csv": "file_name,text\nb.jpg,a reference"}
    results = read_results(write(tmp_path, images | texts | others))
    assert results == {"trip/a.v1.jpg": "a dog", "b.jpg": "a cat", "b.png": "a cat", "c.jpg": ""}
    assert "notes.txt" in caplog.text
    assert "share a sidecar" in caplog.text


def test_sidecars_alone(tmp_path):
    with pytest.raises(InputError, match="holds no results"):
        read_results(tmp_path)
    write(tmp_path, {"trip/a.v1.txt": "a dog", "b.txt": "a cat"})
    assert read_results(tmp_path) == {"trip/a.v1": "a dog", "b": "a cat"}
    with pytest.raises(InputError, match="has 2 captions for 'b'"):
        read_results(write(tmp_path, {"b.txt": "a cat\na kitten"}))


LINE = '{"image": "a.jpg", "caption": "a dog"}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "holds no results"),
        ("[]", "holds no results"),
        ("image,caption,score\n", "holds no results"),
        ("left,right\n1,2\n", "among 'left', 'right'. Results are"),
        (LINE + "\n" + LINE, "has 2 captions for 'a.jpg'"),
        (LINE + LINE[:20], "line 2 is not valid JSON"),
        (LINE + "7", "line 2 is not a JSON object"),
        (LINE + '{"image": "b.jpg", "caption": null}', "line 2 needs an image and a caption"),
        ('[{"image_id": true, "caption": "a"}]', "record 1 needs an image's name or id"),
        ('[{"image_id": 1, "caption": ["a", "b"]}]', "has 2 captions for 1,"),
        ('{"images": [], "annotations": []}', "holds no results"),
        ("image,caption\na.jpg,a dog\na.jpg,a cat\n", "2 captions for 'a.jpg'"),
        ("image,caption_1,caption_2\na.jpg,a dog,a cat\n", "2 captions for 'a.jpg'"),
        ("image,caption,score\na.jpg,a dog, a cat,-1\n", "line 2 has 4 cells"),
    ],
)
def test_bad_results_are_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_results(write(tmp_path, {"out": text}) / "out")
