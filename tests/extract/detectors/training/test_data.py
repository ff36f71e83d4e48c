import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from extract.detectors.training.annotations import Photo
from extract.detectors.training.data import load_data, read_annotations, without
from extract.detectors.training.options import TrainingOptions
from multiview_core.errors import InputError
from tests.extract.detectors.training.drawings import draw_set


def load(folder, begun=None, **fields):
    paths = folder / "images", folder / "instances.json"
    return load_data(TrainingOptions(*paths, "r18", folder / "out", **fields), begun)


def write(path, content):
    path.write_text(json.dumps(content))
    return path


def named(annotations, photo):
    return [
        (annotations.classes[label], [annotations.attributes[i] for i in slots if i >= 0])
        for label, slots in zip(photo.labels, photo.attributes, strict=True)
    ]


@pytest.mark.parametrize("file", ["", "attributes.json", "objects.json"])
def test_visual_genome_is_cleaned_to_the_vocabularies(tmp_path, file):
    box = {"x": 90, "y": 10, "w": 30, "h": 20}
    objects = [
        {"object_id": 1, "names": [" TV."], "attributes": ["Grey ", "gray", "zzz", "red"], **box},
        {"object_id": 2, "names": ["zzz"], "attributes": ["red"], **box},
        {"object_id": 3, "names": ["zzz", "stop  sign"], **box},
        {"object_id": 4, "names": ["man"], **box, "w": 0},
    ]
    bare = [{key: item[key] for key in item if key != "attributes"} for item in objects]
    bare[0] |= {"object_id": 9, "merged_object_ids": [1]}
    write(tmp_path / "attributes.json", [{"image_id": 7, "attributes": objects}])
    write(tmp_path / "objects.json", [{"image_id": 7, "objects": bare}])
    with pytest.raises(InputError, match=r"image_data\.json is needed"):
        read_annotations(tmp_path / file)
    image = {"image_id": 7, "width": 100, "height": 50, "coco_id": 42, "flickr_id": None}
    write(tmp_path / "image_data.json", [image])

    annotations = read_annotations(tmp_path / file)
    (photo,) = annotations.photos
    assert (len(annotations.classes), len(annotations.attributes)) == (1600, 400)
    assert named(annotations, photo) == [("television", ["gray", "red"]), ("stop sign", [])]
    assert (photo.name, photo.coco_id, photo.boxes[0].tolist()) == ("7.jpg", 42, [90, 10, 100, 30])


def test_the_real_visual_genome_sample(shared, tmp_path):
    folder = shared / "data/formats/visual_genome"
    data = load_data(TrainingOptions(folder, folder, "r18", tmp_path))
    photos = sorted(data.training + data.validation, key=lambda photo: photo.name)
    assert [photo.name for photo in photos] == ["1.jpg", "2.jpg", "4.jpg", "5.jpg"]
    assert [item.image for item in data.skipped] == ["3.jpg"]
    assert named(data, photos[0])[0] == ("clock", ["green", "tall"])


def test_leaving_out_goes_by_coco_id_flickr_id_and_name_but_not_by_genomes_id():
    photos = [
        Photo.of("1.jpg", 9, 9, [], coco_id=42),
        Photo.of("2.jpg", 9, 9, [], flickr_id=1000268201),
        Photo.of("train2017/000000000007.jpg", 9, 9, []),
        Photo.of("trip/cat.png", 9, 9, []),
        Photo.of("42.jpg", 9, 9, [], coco_id=5),
    ]
    names = {"COCO_val2014_000000000042.jpg", "42", "1000268201_693b08cb0e.jpg", "7", "cat.png"}
    assert without(photos, names) == photos[-1:]


def test_photos_are_found_in_subfolders_and_bad_ones_are_listed(tmp_path):
    draw_set(tmp_path, 6)
    images = tmp_path / "images"
    (images / "part2").mkdir()
    (images / "0.png").rename(images / "part2/0.png")
    Image.new("RGB", (64, 40)).save(images / "1.png")
    Image.new("RGB", (80, 128)).save(images / "2.png")
    (images / "3.png").write_bytes((images / "3.png").read_bytes()[:90])
    (images / "4.png").unlink()
    data = load(tmp_path)
    assert {photo.name for photo in data.training + data.validation} == {"0.png", "1.png", "5.png"}
    assert [item.image for item in data.skipped] == ["2.png", "3.png", "4.png"]
    assert "80×128" in data.skipped[0].reason and "not found" in data.skipped[2].reason


@pytest.mark.parametrize(("count", "held_out"), [(100, 5), (99, 5), (2, 1)])
def test_a_twentieth_is_held_out_of_a_set_of_any_size(tmp_path, count, held_out):
    draw_set(tmp_path, count)
    data = load(tmp_path)
    assert (data.scored_on, len(data.validation)) == ("held-out", held_out)
    assert len({photo.name for photo in data.training + data.validation}) == count
    assert len(data.training) == count - held_out


def test_no_copy_of_a_validation_photo_is_trained_on(tmp_path):
    content = draw_set(tmp_path, 4)
    with pytest.raises(InputError, match="No photo is left to train on"):
        load(tmp_path, val_annotations=tmp_path / "instances.json")
    (copies := tmp_path / "copies").mkdir()
    shutil.copy(tmp_path / "images/0.png", copies / "other.png")
    content["images"] = [content["images"][0] | {"file_name": "other.png"}]
    del content["annotations"][2:]
    data = load(tmp_path, val_annotations=write(tmp_path / "v.json", content), val_images=copies)
    assert [photo.name for photo in data.training] == ["1.png", "2.png", "3.png"]


def test_a_run_that_began_by_scoring_its_training_photos_resumes_and_says_so(tmp_path):
    draw_set(tmp_path, 4)
    data = load(tmp_path)
    photos = sorted(data.training + data.validation, key=lambda photo: photo.name)
    record = replace(data, training=photos, validation=photos).describe()
    resumed = load(tmp_path, record["annotations"])
    assert (resumed.describe(), resumed.scored_on) == (record, "training")
    assert load(tmp_path, data.describe()["annotations"]).scored_on == "held-out"


def test_validation_classes_are_matched_by_name(tmp_path):
    content = draw_set(tmp_path, 3)
    first = read_annotations(tmp_path / "instances.json").photos[0]
    del content["images"][1:], content["annotations"][2:]
    content["categories"] = [{"id": 3, "name": "square"}, {"id": 7, "name": "disc"}]
    data = load(tmp_path, val_annotations=write(tmp_path / "val.json", content))
    assert (data.validation[0].labels == 1 - first.labels).all()
    content["annotations"][0]["category_id"] = 3
    content["categories"][0]["name"] = "star"
    with pytest.raises(InputError, match="not trained: 'star'"):
        load(tmp_path, val_annotations=write(tmp_path / "val.json", content))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content.pop("categories"), "neither COCO instances"),
        (lambda content: content["annotations"][0].pop("bbox"), "lacks 'bbox'"),
        (lambda content: content["annotations"][0].update(bbox=[1]), "not in COCO's format"),
        (lambda content: content["annotations"][0].update(category_id=9), "category_id 9"),
        (lambda content: content["annotations"][0].update(image_id="0"), "image_id '0'"),
        (lambda content: content["annotations"].clear(), "no photo with an object"),
        (lambda content: content["images"][0].update(file_name="x.jpg"), "'x.jpg'.*'0.png'"),
    ],
)
def test_bad_annotations_are_explained(tmp_path, spoil, message):
    content = draw_set(tmp_path, 1)
    spoil(content)
    write(tmp_path / "instances.json", content)
    with pytest.raises(InputError, match=message):
        load(tmp_path)
