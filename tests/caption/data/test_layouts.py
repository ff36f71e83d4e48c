"""Layouts that other tools write, each of which holds the same captions."""

import json
from pathlib import Path

import pytest

from caption.data import CaptionFiles, default_captions
from caption.data.results import read_results
from caption.data.splits import members_among, split_by_hash
from multiview_core.errors import InputError
from pipelines.jobs.evaluation import evaluate
from tests.captions import read_captions

DOG, WET, CAT = "A dog's toy.", 'A "wet" dog.', "A cat sleeps."
EXPECTED = {"a1": (DOG, WET), "b2": (CAT,)}


def talk(*turns):
    return [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(turns)]


def coco(*annotations):
    return {
        "annotations": [{"image_id": id, "caption": text, **it} for id, text, it in annotations]
    }


LAYOUTS = {
    "numpy": f"""image\tcaption\na1\t[{DOG!r} {WET!r}]\nb2\t[{CAT!r}]""",
    "numpy, wrapped": f"""image,caption\na1,"[""{DOG}""\n 'A ""wet"" dog.']"\nb2,['{CAT}']""",
    "numpy 2": f"""image\tcaption\na1\t[np.str_({DOG!r}), np.str_({WET!r})]\nb2\t[{CAT!r}, nan]""",
    "missing cells": f"image\tcaption_1\tcaption_2\na1\t{DOG}\t{WET}\nb2\t{CAT}\t#N/A",
    "by columns": {"image": ["a1", "a1", "b2"], "caption": [DOG, WET, CAT]},
    "chats": [
        {"image": image, "prompt": "Describe it.", "messages": [{"role": "user"}, answer]}
        for image, answer in [
            ("a1", {"role": "assistant", "content": DOG}),
            ("a1", {"role": "assistant", "content": [{"type": "text", "text": WET}]}),
            ("b2", {"role": "assistant", "content": CAT}),
        ]
    ],
    "map by id": {"a1": [DOG, WET], "b2": CAT},
    "map of objects": {
        "a1": [{"caption": DOG}, {"caption": WET}],
        "b2": {"caption": CAT, "tags": ""},
    },
    "repeated key": f'{{"a1": "{DOG}", "b2": "{CAT}", "a1": {json.dumps(WET)}}}',
    "no header": f"a1\t {DOG}\na1\t {WET}\nb2\t {CAT}\n",
    "by split": {
        "train": [{"id": "x", "report": [DOG, WET], "image_path": ["a1"]}],
        "test": [{"id": "y", "report": CAT, "image_path": ["b2"]}],
    },
    "llava": [
        {"id": 1, "image": "a1", "conversations": talk("<image>", DOG, "Is it wet?", "Yes.")},
        {"id": 2, "image": "a1", "conversations": talk("<image>", WET)},
        {"id": 3, "image": "b2", "conversations": talk("Describe it.", CAT)},
    ],
    "vizwiz": coco(
        ("a1", DOG, {"is_rejected": False}),
        ("a1", "Too blurred.", {"is_precanned": True}),
        ("a1", WET, {}),
        ("b2", "spam", {"is_rejected": True}),
        ("b2", CAT, {}),
    ),
}


def read(path, **columns):
    return {image.name: image.captions for image in CaptionFiles.of(path, **columns).read().images}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(write, layout):
    assert read(write("captions", LAYOUTS[layout])) == EXPECTED


def test_lists_by_split_give_their_splits_and_every_path_of_a_record(write):
    content = {"val": [{"text": CAT, "images": ["a/0.png", "a/1.png"]}], **LAYOUTS["by split"]}
    splits = {image.name: image.split for image in read_captions([write("c", content)]).images}
    assert splits == {"a/0.png": "val", "a/1.png": "val", "a1": "train", "b2": "test"}


def test_a_file_of_settings_is_no_map_of_captions(write):
    with pytest.raises(InputError, match="holds no captions"):
        read(write("c.json", {"licence": "CC BY", "version": "1.0", "year": 2020}))


def test_results_may_be_a_map(write):
    assert read_results(write("r.json", {"101": [DOG], "102": CAT})) == {"101": DOG, "102": CAT}


@pytest.mark.parametrize(
    ("content", "expected", "spanning"),
    [
        ('a#0\t"A dog\nb#0\tA sign"\nb#1\tA cat', {"a": ('"A dog',), "b": ('A sign"', "A cat")}, 0),
        ('image,caption\na.jpg,"A dog.\nFrom x.jpg"', {"a.jpg": ("A dog.\nFrom x.jpg",)}, 0),
        ('id,caption\n1,"A dog\n2,A 12"\n3,A cat', {"1": ("A dog\n2,A 12",), "3": ("A cat",)}, 1),
    ],
)
def test_odd_quotes(write, caplog, content, expected, spanning):
    assert read(write("captions", content)) == expected
    assert caplog.text.count("seem to hold rows") == spanning


def test_caption_sidecars_win_over_tags_and_can_be_read_whole(write):
    folder = write("a.png").parent
    write("a.txt", "dog, outdoors")
    write("a.caption", f"{DOG}\n{WET}\n")
    assert read(folder) == {"a.png": (DOG, WET)}
    assert read(folder, caption_column="whole") == {"a.png": (f"{DOG} {WET}",)}


@pytest.mark.parametrize(
    "files",
    [
        {"captions.jsonl": '{"image": "a.jpg", "caption": "A dog.", "score": -1}'},
        {"captions.csv": "image,caption,score\r\na.jpg,A dog.,-1"},
        {"captions.json": [{"image_id": 1, "caption": DOG}], ".captions.json.settings.json": {}},
    ],
)
def test_our_own_output_is_not_the_default_captions(write, tmp_path, monkeypatch, files):
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        write(name, content)
    with pytest.raises(InputError, match="written by caption-images"):
        default_captions()
    write("captions_mine.tsv", f"a.jpg\t{DOG}")
    assert default_captions() == Path("captions_mine.tsv")


def test_scoring_names_its_file_and_counts_the_split_without_results(write, caplog):
    caplog.set_level("INFO")
    path = write(
        "c.csv", "image,caption,split\n" + "".join(f"{n}.jpg,{CAT},test\n" for n in range(5))
    )
    evaluate({"0.jpg": CAT}, path, split="test", metrics=["BLEU-1"])
    assert f"Reading captions from {path}" in caplog.text and "4 of 5" in caplog.text


@pytest.mark.parametrize("count", [1, 3, 8, 40])
def test_no_subset_puts_a_training_image_into_test(count):
    names = [f"{number}.jpg" for number in range(200)]
    hashed = split_by_hash(names, with_test=True)
    train = sorted(members_among(hashed, set(names), "train"))
    assert not members_among(hashed, set(train[:count]), "test")


def test_one_caption_for_every_image_gets_a_warning(write, caplog):
    read(
        write("c.json", [{"image": f"{n}.jpg", "prompt": "Describe it.", "out": n} for n in "abc"])
    )
    assert "Every image has the caption 'Describe it.'" in caplog.text


def test_a_map_keeps_the_splits_of_its_values(write):
    (image,) = read_captions([write("c.json", {"a.jpg": {"caption": CAT, "split": "test"}})]).images
    assert image.split == "test"
