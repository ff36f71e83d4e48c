import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from caption.data import CaptionedImage, CaptionFiles
from multiview_core.errors import InputError
from tests.captions import read_captions

ONE, TWO, THREE = "A dog, wet.", 'A "big" café', "Cats"
EXPECTED = {"a.jpg": (ONE, TWO), "b 2.jpg": (THREE,)}
ROWS = [("a.jpg", ONE), ("a.jpg", TWO), ("b 2.jpg", THREE)]
CSV = 'a.jpg,"A dog, wet."\na.jpg,"A ""big"" café"\nb 2.jpg,Cats\n'


def lines(pattern):
    return "".join(pattern.format(*row, number) + "\n" for number, row in enumerate(ROWS))


def captions(*paths, **columns):
    return {image.name: image.captions for image in CaptionFiles.of(paths, **columns).read().images}


def coco(images):
    return {
        "images": [{"id": id, "file_name": name} for id, name in images.items()],
        "annotations": [{"image_id": id, "caption": f"of {name}"} for id, name in images.items()],
    }


FORMS = {
    "token": lines("{0}#{2}\t{1}"),
    "token with spaces": lines("{0}#{2} {1}"),
    "token with a language": lines("{0}#zhc#{2} {1}"),
    "token from a spreadsheet": CSV.replace(".jpg", ".jpg#0"),
    "kaggle": f"image,caption\n{CSV}",
    "kaggle pipes": "image_name| comment_number| comment\n" + lines("{0}| {2}| {1}"),
    "unquoted commas": "image,caption\n" + lines("{0},{1}"),
    "semicolons": "Caption;Image ID;File Name\n" + lines("{1};{2};{0}"),
    "title and blank rows": f"My captions, 2024\n,\n\nimage,caption,,\n{CSV},,\n",
    "joined files": f"image,caption\n{CSV}".replace("b 2", "\ufeffimage,caption\nb 2"),
    "padded": "image, caption\n" + CSV.replace(".jpg,", ".jpg, ").replace("\n", " \n"),
    "no header": CSV,
    "no header, numbered": lines("{0}\t{2}\t{1}"),
    "no header, scored": lines("{0}\t{1}\t0.{2}"),
    "no header, caption first": lines("{1}\t{0}"),
    "wide": f"image\tcaption_1\tcaption_2\na.jpg\t{ONE}\t{TWO}\nb 2.jpg\t{THREE}\t\n",
    "list cells": f"filename\traw\na.jpg\t{[ONE, TWO]}\nb 2.jpg\t{json.dumps([THREE])}\n",
    "jsonl": "\n\n".join(json.dumps({"file_name": name, "text": text}) for name, text in ROWS),
    "records": [{"image": name, "caption": texts} for name, texts in EXPECTED.items()],
    "wrapped": {"data": [{"image": {"path": name}, "caption": text} for name, text in ROWS]},
    "map": json.dumps(EXPECTED, indent=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_formats_are_recognized_by_content(write, form):
    assert captions(write("file", FORMS[form])) == EXPECTED


def test_coco_ids_keep_their_type_and_one_name_gives_no_split(write):
    assert read_captions([write("val.json", coco({1: "a.jpg", "2": "b.jpg"}))]).images == [
        CaptionedImage("a.jpg", 1, ("of a.jpg",), None),
        CaptionedImage("b.jpg", "2", ("of b.jpg",), None),
    ]


def test_file_names_give_the_split_and_repeats_count_once(write):
    val = coco({2: "b.jpg"})
    paths = [write("c_train2014.json", coco({1: "a.jpg"})), write("c_val2014.json", val)]
    images = read_captions([*paths, write("copy.json", val)]).images
    assert [(image.split, len(image.captions)) for image in images] == [("train", 1), ("val", 1)]


def test_a_document_whose_first_line_ends_in_a_brace_is_not_json_lines(write):
    path = write("c.json", '{"a.jpg": {"caption": "A dog"}\n,"b.jpg": "A cat"}')
    assert captions(path) == {"a.jpg": ("A dog",), "b.jpg": ("A cat",)}


def test_karpathy(write):
    images = [
        {"filename": "a.jpg", "cocoid": 7, "split": "restval", "sentences": [{"raw": "A b."}]},
        {"filename": "b.jpg", "imgid": 1, "split": "test", "sentences": [{"tokens": ["c", "d"]}]},
    ]
    assert read_captions([write("k.json", {"images": images, "dataset": "coco"})]).images == [
        CaptionedImage("a.jpg", 7, ("A b.",), "train"),
        CaptionedImage("b.jpg", "b.jpg", ("c d",), "test"),
    ]


def test_split_lists_are_found_beside_a_lone_token_file(write, caplog):
    caplog.set_level("INFO")
    tokens = write("Flickr8k.token.txt", FORMS["token"])
    train = write("Flickr_8k.trainImages.txt", "a\nabsent\n")
    write("Flickr_8k.devImages.txt", "b 2.jpg\n")
    assert [image.split for image in read_captions([tokens]).images] == ["train", "val"]
    assert "Using the split lists" in caplog.text and "no caption: 1 ('absent')" in caplog.text
    assert [image.split for image in read_captions([train, tokens]).images] == ["train", "unlisted"]


def test_added_rows_train_and_leave_the_other_splits_alone(write):
    named = [write("train.json", {"a.jpg": ONE}), write("val.json", {"b.jpg": TWO})]
    listed = [write("all.json", dict.fromkeys(["a.jpg", "b.jpg", "rest.jpg"], ONE))]
    listed += [write("train.txt", "a.jpg\n"), write("val.txt", "b.jpg\n")]
    added = write("more.csv", "image,caption,split\nc.jpg,A cow,train\nd.jpg,A doe,\n")
    for paths in (named, listed):
        found = read_captions([*paths, added])
        matched = found.match(image.name for image in found.images)
        assert found.split(matched, "train") == ["a.jpg", "c.jpg", "d.jpg"]
        assert found.split(matched, "val") == ["b.jpg"]


def test_a_table_of_splits(write):
    paths = [write("c.csv", CSV), write("s.csv", "image,split\na.jpg,Validation\nb 2.jpg,\n")]
    assert [image.split for image in read_captions(paths).images] == ["val", None]


@pytest.mark.parametrize(
    "content", ["foto,text,de\na.jpg,Dog,Hund\n", '{"foto": "a.jpg", "text": "Dog", "de": "Hund"}']
)
def test_named_columns(write, content):
    path = write("file", content)
    assert captions(path, image_column="Foto", caption_column="de") == {"a.jpg": ("Hund",)}
    with pytest.raises(InputError, match="'foto', 'text', 'de'"):
        captions(path, image_column="foto", caption_column="fr")


def test_unusable_captions_are_counted(write, caplog):
    path = write("c.csv", "image,caption\na.jpg,...\na.jpg,犬\na.jpg,犬\nb.jpg,\n,Lost\n")
    assert captions(path) == {"a.jpg": ("犬", "犬")}
    assert "only punctuation, left out: 2" in caplog.text
    assert "usable caption, left out: 1 ('b.jpg')" in caplog.text
    assert "or a caption, left out: 1 ('line 6')" in caplog.text


def test_token_files_with_quoted_breaks_and_stray_lines(write, caplog):
    path = write("tokens", 'My set, 2024\na.jpg#0\t"Two\nlines"\na.jpg#1\t"Stop" sign\n')
    assert captions(path) == {"a.jpg": ("Two\nlines", '"Stop" sign')}
    assert "NAME#NUMBER, left out: 1 ('line 1')" in caplog.text


@pytest.mark.parametrize("delimiter", "\t;")
def test_a_further_column_of_a_token_file_never_joins_the_caption(write, delimiter):
    def tokens(*extras):
        rows = [
            (f"{name}#0", text, extra) for (name, text), extra in zip(ROWS, extras, strict=True)
        ]
        return write("tokens", "\n".join(map(delimiter.join, rows)))

    assert captions(tokens("0.9", "0.5", "1")) == EXPECTED
    with pytest.raises(InputError, match="could be any of"):
        captions(tokens("Ann", "Bo", "Cy"))
    with pytest.raises(InputError, match="line 2 has 3 cells for 2 columns"):
        captions(tokens("", "check this", ""))


def test_a_stray_quote_swallows_no_rows(write):
    path = write("c.csv", 'image,caption\na.jpg,"Open\nb.jpg,A 12"\nc.jpg,"Hi" she says\n')
    assert captions(path) == {"a.jpg": ('"Open',), "b.jpg": ('A 12"',), "c.jpg": ('"Hi" she says',)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c", " \n", "is empty"),
        ("c", "Just some prose\nand more of it", "holds no captions"),
        ("c", "image,caption\n", "no caption with a word"),
        ("c", "foto,titel\na.jpg,Hund\n", "'foto', 'titel'.*--image-column"),
        ("c", "a.jpg,Dog,Ann\nb.jpg,Cat,Bo\n", "no header"),
        ("c", "a.jpg\tb\told/a.jpg\n", "If that is no header, add one"),
        ("c", "image,caption,by\na.jpg,Dog, wet,Ann\n", "line 2 has 4 cells"),
        ("c", "image,caption,split\na.jpg,Dog,tset\n", "line 2: 'tset' is no split"),
        ("c", "image,caption,split\na.jpg,Dog,test\na.jpg,Pup,train\n", "a.jpg is in two splits"),
        ("c", '{"image": "a.jpg", "caption": "Dog"}\n{"image": "b', "line 2 is not valid JSON"),
        ("c", '```json\n[{"image": "a.jpg", "caption": "Dog"}]\n```', "not valid JSON.*line 1"),
        ("c", [{"image": "a.jpg", "caption": {"en": "Dog"}}], "record 1 needs a caption's text"),
        (
            "c",
            {"annotations": [{"image_id": 1, "bbox": []}]},
            "'image_id', 'bbox'.*--caption-column",
        ),
        ("c", coco({1: "a.jpg", "1": "b.jpg"}), "share the id"),
        ("names.txt", "a.jpg\nb.jpg\n", "put train, val or test in its file name"),
        ("test.txt", "a.jpg\nb.jpg\n", "Give the caption file too"),
    ],
)
def test_bad_files_name_the_cause(write, name, content, message):
    with pytest.raises(InputError, match=message):
        captions(write(name, content))


texts = st.text("aé犬 ,;|\t\n\"'#[]\\\u2028\x0b", max_size=8).map(lambda text: f"{text}x".strip())
names = st.text('ab1é ,;"/', max_size=4).map(lambda text: f"i{text}.jpg")
tables = st.dictionaries(names, st.lists(texts, min_size=1, max_size=3).map(tuple), min_size=1)


@given(
    table=tables,
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    order=st.permutations(range(3)),
)
def test_what_csv_writes_comes_back(tmp_path_factory, table, delimiter, quoting, encoding, order):
    rows = [("image", "caption", "by")]
    rows += [(name, text, "me") for name in table for text in table[name]]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([row[at] for at in order] for row in rows)
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert captions(path) == table


@given(tables, st.booleans())
def test_what_json_writes_comes_back(tmp_path_factory, table, as_lines):
    records = [
        json.dumps({"image": name, "caption": table[name]}, ensure_ascii=False) for name in table
    ]
    path = tmp_path_factory.getbasetemp() / "table.json"
    path.write_bytes(("\n".join(records) if as_lines else f"[{','.join(records)}]").encode())
    assert captions(path) == table


fields = st.sampled_from(
    ["images", "annotations", "id", "image_id", "file_name", "caption", "split", "raw", "a.jpg"]
)
documents = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "a.jpg", "train"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fields, inner, max_size=4),
).map(json.dumps)
pieces = st.sampled_from([*',;|\t\n" {[]\0', "image", "caption", "split", "a.jpg", "#0", "test"])


@given(documents | st.lists(pieces).map("".join))
def test_any_file_is_read_or_refused_clearly(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "anything"
    path.write_bytes(content.encode())
    try:
        found = captions(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert found and all(name and all(texts) and texts for name, texts in found.items())


def test_real_coco_agrees_with_pycocotools(shared):
    path = shared / "data/coco/captions_val2017_text_only.json"
    oracle = COCO(path)
    assert {image.id: (image.name, image.captions) for image in read_captions([path]).images} == {
        id: (image["file_name"], tuple(item["caption"].strip() for item in oracle.imgToAnns[id]))
        for id, image in oracle.imgs.items()
    }


def test_real_flickr_files_agree_with_each_other(shared):
    data = shared / "data"
    flickr = read_captions([data / "flickr8k"])
    matched = flickr.match(path.name for path in (data / "flickr8k/images").iterdir())
    assert sum(len(image.captions) for image in flickr.images) == 40005
    for split, size in [("train", 6000), ("dev", 1000), ("test", 1000)]:
        listed = (data / f"flickr8k/Flickr_8k.{split}Images.txt").read_text().split()
        assert flickr.split(matched, split) == sorted(listed) and len(listed) == size
    for name in ("kaggle_captions.txt", "karpathy_flickr8k.json"):
        images = read_captions([data / "formats" / name]).images
        assert len(images) == 60
        for image in images:
            assert sorted(image.captions) == sorted(matched[image.name].captions)
            assert image.split in (None, matched[image.name].split)


def test_the_real_chinese_captions_meet_the_photos_of_flickr8k(shared):
    chinese = shared / "data/flickr8k-extras/flickr8kzhc.caption.txt"
    flickr = shared / "data/flickr8k"
    photos = [path.name for path in (flickr / "images").iterdir()]
    matched = read_captions([chinese]).match(photos)
    assert len(matched) == len(photos)
    assert matched["667626_18933d713e.jpg"].captions[0] == "一个穿着泳装的女人躺在海水里。"
    with_lists = read_captions([chinese, *flickr.glob("*Images.txt")])
    assert len(with_lists.split(with_lists.match(photos), "test")) == 1000
