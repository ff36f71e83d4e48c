"""Files that could be misread: the reader goes by their content and the photos, or refuses."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption.data import CaptionFiles
from caption.data.results import read_result_records, read_results
from caption.text.cells import escape_cell
from multiview_core.errors import InputError
from tests.captions import read_captions
from tests.shards import write_tar

DOG, WET, CAT = "A dog runs.", "A wet dog.", "A cat sleeps."
PETS = {"2.jpg": (DOG,), "1.jpg": (CAT,)}


def matched(path, keys, **flags):
    captions = CaptionFiles.of(path, **flags).read(keys)
    return {key: image.captions for key, image in captions.match(keys).items()}


def save(folder, rows, form, escape=str):
    path = folder / f"file.{form}"
    with path.open("w", encoding="utf-8", newline="") as file:
        if form == "json":
            json.dump(rows, file)
        else:
            cells = [
                [json.dumps(v) if isinstance(v, dict | list) else escape(v) for v in row.values()]
                for row in rows
            ]
            csv.writer(file, delimiter=",;"[form == "semicolons"]).writerows([rows[0], *cells])
    return path


forms = pytest.mark.parametrize("form", ["csv", "semicolons", "json"])


@forms
@pytest.mark.parametrize(
    ("decoy", "column", "pattern"),
    [
        ({"id": "{row}"}, "captioning", "/data/upload/4/3fa1c9d{row}-{photo}.jpg"),
        ({"image_id": "{row}"}, "source", "{photo}.jpg"),
        ({"id": "{row}"}, "captioning", "s3://bucket/{photo}.jpg"),
        ({"file_name": "original-{row}.jpg"}, "saved_as", "{photo}.jpg"),
        ({"url": "https://example.org/x{row}.jpg"}, "id", "{photo}"),
    ],
)
def test_the_image_column_is_the_one_that_matches(tmp_path, caplog, form, decoy, column, pattern):
    caplog.set_level("INFO")
    rows = [
        {
            name: cell.format(row=row, photo=key[0])
            for name, cell in (decoy | {column: pattern}).items()
        }
        | {"caption": PETS[key][0]}
        for row, key in enumerate(PETS, 1)
    ]
    assert matched(save(tmp_path, rows, form), PETS) == PETS
    assert f"images from '{column}', captions from 'caption'" in caplog.text


def test_a_column_of_any_name_is_found_by_the_photos_but_row_numbers_are_not(write):
    path = write("c.csv", f"Pets\n\nnr,foto,text\n1,dog,{DOG}\n2,cat,{CAT}\nn/a,cow,Cow\n")
    assert matched(path, ["cat.png"]) == {"cat.png": (CAT,)}
    with pytest.raises(InputError, match="--image-column"):
        matched(path, PETS)
    with pytest.raises(InputError, match="No caption matches"):
        matched(write("d.csv", f"id,source,text\n1,dog.jpg,{DOG}\n2,cat.jpg,{CAT}\n"), PETS)


@forms
def test_dotted_paths_pass_through_objects_lists_and_cells(tmp_path, form):
    notes = [{"result": [{"value": {"text": [DOG]}}, {"value": {"x": 1}}]}]
    notes += [{"result": [{"value": {"text": [WET]}}]}]
    path = save(tmp_path, [{"id": 1, "data": {"image": "a.jpg"}, "annotations": notes}], form)
    with pytest.raises(InputError, match=r"'data\.image', 'annotations\.result\.value\.text'"):
        read_captions(path)
    flags = {"image_column": "data.image", "caption_column": "annotations.result.value.text"}
    assert matched(path, ["a.jpg"], **flags) == {"a.jpg": (DOG, WET)}
    with pytest.raises(InputError, match=r"no column 'data\.foto'"):
        matched(path, ["a.jpg"], **flags | {"image_column": "data.foto"})


@forms
@pytest.mark.parametrize("column", [None, "caption.text"])
def test_an_object_in_a_cell_is_no_prose(tmp_path, form, column):
    path = save(tmp_path, [{"image": "a.jpg", "caption": {"text": [DOG, WET]}}], form)
    assert matched(path, ["a.jpg"], caption_column=column) == {"a.jpg": (DOG, WET)}
    with pytest.raises(InputError, match="--caption-column a path"):
        read_captions(save(tmp_path, [{"image": "a.jpg", "caption": {"en": DOG}}], form))
    with pytest.raises(InputError, match="needs a caption's text"):
        read_captions(save(tmp_path, [{"image": "a.jpg", "caption": '{"text": ["Cut'}], form))


@pytest.mark.parametrize("annotations", [{}, {"annotations": []}])
def test_a_list_without_captions_selects_images_and_gives_their_ids(write, caplog, annotations):
    images = [{"id": id, "file_name": f"{name}.jpg"} for id, name in enumerate("abc")]
    files = CaptionFiles.of(write("image_info.json", {"images": images} | annotations))
    assert files.select(["b.jpg", "x.jpg", "a.jpg"]) == (
        ["b.jpg", "a.jpg"],
        {"a.jpg": 0, "b.jpg": 1},
    )
    assert "not found: 1 ('c.jpg')" in caplog.text
    with pytest.raises(InputError, match="names images but has no captions"):
        files.read()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["s.left.png", "s.right.png", "s.txt"], {"s.left.png": "s.txt", "s.right.png": "s.txt"}),
        (["s.jpg", "s.caption.txt", "s.url.txt"], {"s.jpg": "s.caption.txt"}),
        (["s.jpg", "s.mask.png", "s.txt"], {"s.jpg": "s.txt"}),
        (["a.v1.jpg", "a.v1.txt", "a.v2.jpg"], {"a.v1.jpg": "a.v1.txt"}),
    ],
)
def test_a_shard_groups_files_by_their_first_dot(tmp_path, names, expected):
    tar = write_tar(tmp_path / "0.tar", [(name, name.encode()) for name in names])
    found = {image.name[6:]: image.captions[0] for image in read_captions(tar).images}
    assert found == expected


def test_a_sidecar_in_paragraphs_is_one_caption(write):
    folder = write("a.png").parent
    write("a.txt", f"{DOG}\r\n\r\nStyle:\r\nFlat.\r\n")
    assert matched(folder, ["a.png"]) == {"a.png": (f"{DOG} Style: Flat.",)}
    assert read_results(folder) == {"a.png": f"{DOG} Style: Flat."}


@pytest.mark.parametrize(
    "pattern", ["<start> {} <end>", "startseq {} endseq", "[CLS] {}", "{}</s>"]
)
@pytest.mark.parametrize("read", [read_captions, read_results])
def test_leftover_markers_are_refused(write, read, pattern):
    with pytest.raises(InputError, match="keep markers"):
        read(write("c.json", {"a.jpg": pattern.format(DOG), "b.jpg": pattern.format(CAT)}))
    assert read(write("c.json", {"a.jpg": pattern.format(DOG), "b.jpg": f"<sks> {CAT}"}))


def test_xml_is_refused_by_name(write):
    with pytest.raises(InputError, match="XML"):
        read_captions(write("c", '<?xml version="1.0"?>\n<image name="a.jpg">A dog, wet</image>'))


def test_the_encoding_holds_for_tables_sidecars_and_shards(tmp_path):
    text = "Собака бежит"
    (tmp_path / "c.csv").write_text(f"image,caption\na.jpg,{text}", "cp1251")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.jpg").touch()
    (tmp_path / "set/a.txt").write_text(text, "cp1251")
    write_tar(tmp_path / "0.tar", [("a.jpg", b""), ("a.txt", text.encode("cp1251"))])
    for name in ("c.csv", "set", "0.tar"):
        with pytest.raises(InputError, match=r"line \d.*--encoding"):
            read_captions(tmp_path / name)
        assert matched(tmp_path / name, ["a.jpg"], encoding="cp1251") == {"a.jpg": (text,)}
    with pytest.raises(InputError, match="--encoding cp99 is unknown"):
        CaptionFiles.of("c.csv", encoding="cp99")


risky = st.text("'=+-@;,\"\t\n\x1b a", max_size=5).map(lambda text: f"{text}x".strip())


@given(name=risky, text=risky)
def test_cells_that_were_escaped_come_back(tmp_path_factory, name, text):
    name = name.replace("\n", "") + ".png"
    row = {"image": name, "caption": text, "tags": text}
    path = save(tmp_path_factory.getbasetemp(), [row], "csv", escape_cell)
    assert read_results(path) == {name: text} and read_result_records(path)[name].fields == row
    assert matched(path, [name]) == {name: (text,)}


def test_a_dict_stands_for_a_file(write):
    assert matched({"2.jpg": DOG, 1: [CAT]}, PETS) == PETS
    assert matched([write("c.csv", f"image,caption\n2.jpg,{DOG}"), {"1.jpg": (CAT,)}], PETS) == PETS


@pytest.mark.parametrize("wrong", [7, b"c.csv", [1], {None: DOG}, {"a.jpg": {DOG}}, {}])
@pytest.mark.parametrize("read", [read_captions, read_results])
def test_a_wrong_type_is_an_input_error(read, wrong):
    with pytest.raises(InputError):
        read(wrong)


NESTED = {"image_column": "data.image", "caption_column": "annotations.result.value.text"}


@pytest.mark.parametrize(
    ("path", "flags"),
    [
        ("json-object-in-cell/captions.csv", {}),
        ("json-object-in-cell/captions.json", {}),
        ("label-studio-export/export.csv", {}),
        ("label-studio-export/min.json", {}),
        ("label-studio-export/full.json", NESTED),
        ("legacy-encodings/russian_cp1251.csv", {"encoding": "cp1251"}),
        ("nested-caption-lists/captions.jsonl", {"caption_column": "en"}),
        (
            "nested-caption-lists/captions.jsonl",
            {"image_column": "image/key", "caption_column": "en.caption"},
        ),
        ("paragraph-sidecars/images", {}),
        ("row-id-as-image/export.csv", {}),
        ("row-id-as-image/min.json", {}),
    ],
)
def test_real_exports_give_each_photo_its_caption(shared, path, flags):
    path = shared / "cases" / path
    results = read_results(path.with_name("results.jsonl"))
    assert {key: texts[0] for key, texts in matched(path, results, **flags).items()} == results
