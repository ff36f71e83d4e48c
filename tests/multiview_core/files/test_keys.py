import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiview_core.files.keys import coco_id, match_keys, show_keys

COCO = "COCO_val2014_000000000042.jpg"


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("a.jpg", "trip/a.jpg"),
        ("/home/me/photos/trip/1.jpg", "trip/1.jpg"),
        ("trip\\1.jpg", "trip/1.jpg"),
        ("./trip//1.jpg", "trip/1.jpg"),
        (unicodedata.normalize("NFD", "café.jpg"), "café.jpg"),
        ("a", "a.jpg"),
        ("a.JPG", "a.png"),
        ("a.v1", "a.v1.jpg"),
        ("a.jpg", "a.jpg.npz"),
        (42, "42"),
        (42, "42.npz"),
        (42, f"val2014/{COCO}"),
        ("42", "000000000042.jpg"),
        ("000000000042.jpg", f"{COCO}.npz"),
        (f"val2014/{COCO}", "train2017/000000000042.jpg"),
        (10082347, "10082347.jpg"),
        ("https://example.org/old/1000268201_693b08cb0e.jpg", "new/1000268201_693b08cb0e.jpg"),
        ("bad\udcff.jpg", "x/bad\udcff.jpg"),
    ],
)
def test_other_spellings_match_in_both_directions(name, key):
    assert match_keys([name, "other.jpg"], [key, "else.jpg"]) == {name: key}
    assert match_keys([key], [str(name)]) == {key: str(name)}


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["a/1.jpg"], ["b/1.jpg"]),
        (["a/IMG_0042.jpg"], ["b/IMG_0042.jpg"]),
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"]),
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"]),
        (["cats/cover.jpg", "dogs/x.jpg"], ["dogs/cover.jpg"]),
        (["a.v1.jpg"], ["a.v2.jpg"]),
        (["a.v1"], ["a.v2"]),
        (["a"], ["a.jpg", "a.png"]),
        (["a.jpg.1"], ["a.jpg"]),
        ([42], ["IMG_0042.jpg", "0042.jpg", "42_693b08cb0e.jpg"]),
        (["42.jpg"], [COCO]),
        ([42], [COCO, "000000000042.jpg"]),
        ([], ["a.jpg"]),
        (["a.jpg"], []),
    ],
)
def test_nothing_is_guessed(names, keys):
    assert match_keys(names, keys) == {}


def test_the_surer_rule_wins_and_leftovers_are_not_paired_by_elimination():
    assert match_keys(["1.jpg", "a/1.jpg"], ["a/1.jpg", "b/1.jpg"]) == {"a/1.jpg": "a/1.jpg"}
    assert match_keys([42, "42"], ["42"]) == {"42": "42"}
    assert match_keys(["x.jpg", "x.png"], ["d/x.png", "d/x.jpg"]) == {
        "x.jpg": "d/x.jpg",
        "x.png": "d/x.png",
    }


def test_loose_pairs_count_only_if_they_explain_most_of_one_side():
    keys = [f"{number}.jpg" for number in range(6)]
    urls = [f"https://example.org/{name}.jpg" for name in ("3", "5", "a", "b", "c", "d")]
    assert match_keys(urls, keys) == {}
    assert len(match_keys(urls[:3], keys)) == 2
    assert len(match_keys([*keys[:3], *urls[:2]], keys)) == 5


def test_long_ids_match_however_little_the_sides_overlap():
    keys = [f"val/{number:012d}.jpg" for number in range(9, 19)]
    assert match_keys(range(10), keys) == {9: keys[0]}


@pytest.mark.parametrize(
    "prefix", ["/upload/4/3fa1c9d{}-", "550e8400-e29b-41d4-a716-44665544000{}_"]
)
def test_a_prefix_before_every_name_is_dropped(prefix):
    keys = ["pets/my-dog.jpg", "2.jpg"]
    names = [prefix.format(1) + "my-dog.jpg", prefix.format(2) + "2.jpg"]
    assert match_keys(names, keys) == dict(zip(names, keys, strict=True))
    assert match_keys(keys, names) == dict(zip(keys, names, strict=True))
    assert match_keys([*names, "cat.jpg"], keys) == {}
    assert match_keys(["left_1.jpg", "left_2.jpg"], ["1.jpg", "2.jpg"]) == {}


def test_coco_id():
    keys = ["42", "000000000042.jpg", COCO, f"val/{COCO}.npz", "COCO_train2014_000000000042"]
    assert [coco_id(key) for key in keys] == [42] * 5
    others = ["IMG_0042.jpg", "1000268201_693b08cb0e.jpg", "10082347.jpg", "0042", "", "٤٢"]
    assert [coco_id(key) for key in others] == [None] * 6


def test_show_keys():
    assert show_keys([]) == "none"
    assert show_keys([1, "1"]) == "1, '1'"
    assert show_keys(iter(range(10**9))) == "0, 1, 2, ..."


paths = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "a/", "b/", "a/b/", "./", "a\\"]),
    st.sampled_from(["1", "2", "beach", "x.v1", "x.v2", "000000000001"]),
    st.sampled_from(["", ".jpg", ".png", ".jpg.npz"]),
)


@given(st.lists(paths | st.integers(0, 2)), st.lists(paths), st.randoms())
def test_matches_are_one_to_one_exact_first_and_independent_of_order(names, keys, random):
    found = match_keys(names, keys)
    assert set(found) <= set(names) and set(found.values()) <= set(keys)
    assert len(set(found.values())) == len(found)
    assert all(found[name] == name for name in names if name in keys)
    random.shuffle(names)
    random.shuffle(keys)
    assert match_keys(names, keys) == found


@given(st.sets(st.tuples(st.sampled_from("abc"), st.integers(0, 5))), st.data())
def test_folders_keep_equal_file_names_apart(images, data):
    stored = data.draw(st.sets(st.sampled_from(sorted(images)))) if images else set()
    name, key = "C:\\photos\\{}\\{}.JPG".format, "{}/{}.jpg".format
    found = match_keys([name(*image) for image in images], [key(*image) for image in stored])
    assert found == {name(*image): key(*image) for image in stored}


@given(st.lists(st.text()), st.lists(st.text()))
def test_any_text_can_be_matched(names, keys):
    assert set(names) & set(keys) <= set(match_keys(names, keys))
