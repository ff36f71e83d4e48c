"""Results, lists and boxes give the same in every encoding and line ending."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption.data.results import read_results
from extract.extraction.boxes import read_boxes
from extract.images.listing import list_images
from multiview_core.errors import InputError

savings = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
names = st.text("ab1é ,;#'", max_size=5).map("i{}.jpg".format)
texts = st.text("aé€ ,;|\t\"'#[]\\", max_size=8).map("x{}x".format)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "file"

    def save(text, saving=("utf-8", "\n")):
        path.write_text(text, saving[0], newline=saving[1])
        return path

    return save


@given(st.dictionaries(names, texts, min_size=1), savings, st.sampled_from(",;\t"))
def test_results(save, results, saving, delimiter):
    records = [{"image": name, "caption": text, "score": -1.5} for name, text in results.items()]
    table = io.StringIO()
    writer = csv.DictWriter(table, records[0], delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    as_lines = "\n\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    for text in (table.getvalue(), as_lines, json.dumps(records, indent=2, ensure_ascii=False)):
        assert read_results(save(text, saving)) == results


def test_totals_and_fences_are_no_results(save, caplog):
    path = save("```csv\nimage, caption, score\na.jpg, a dog, -1\nb.jpg,,0\nTotal,,-1\n```\n")
    assert read_results(path) == {"a.jpg": "a dog", "b.jpg": ""}
    assert "'Total'" in caplog.text


def test_a_result_above_the_limit_is_refused(save):
    with pytest.raises(InputError, match="above the limit of 20,000 characters"):
        read_results(save(json.dumps({"image": "a.jpg", "caption": "a" * 20_001})))


@given(
    st.lists(names, min_size=1, max_size=4, unique=True), savings, st.sampled_from(['"{}"', "{} "])
)
def test_lists(save, keys, saving, form):
    path = save("\n\n".join(map(form.format, keys)), saving)
    for key in keys:
        path.with_name(key).write_bytes(b"x")
    assert [(it.key, it.size()) for it in list_images([path])] == [(key, 1) for key in keys]


corners = st.lists(st.integers(0, 9999), min_size=4, max_size=4, unique=True).map(sorted)


@given(st.dictionaries(names, st.lists(corners, min_size=1, max_size=3), min_size=1), savings)
def test_boxes(save, boxes, saving):
    read = read_boxes(save(json.dumps(boxes, indent=1, ensure_ascii=False), saving), list(boxes))
    assert {key: value.tolist() for key, value in read.items()} == boxes
