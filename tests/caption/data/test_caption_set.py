import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from caption.data import CaptionedImage, CaptionSet
from multiview_core.errors import InputError

SPLITS = ("train", "val", "test")


def with_ids(ids):
    return CaptionSet(CaptionedImage(name, id, ("text",), None) for name, id in ids.items())


def with_splits(splits):
    return CaptionSet(CaptionedImage(name, name, ("text",), splits[name]) for name in splits)


def numbered(count, prefix=""):
    return [f"{prefix}{number}.jpg" for number in range(count)]


def select(captions, keys, split):
    return captions.split(captions.match(keys, report=False), split)


@pytest.mark.parametrize(
    ("ids", "key", "name"),
    [
        ({"cat.jpg": 3, "3.jpg": 9}, 3, "cat.jpg"),
        ({"cat.jpg": 3, "3.jpg": 9}, "3", "cat.jpg"),
        ({"cat.jpg": 3, "3.jpg": 9}, "x/3.jpg", "3.jpg"),
        ({"cat.jpg": "3"}, 3, "cat.jpg"),
        ({"cat.jpg": 3}, "000000000003.jpg", "cat.jpg"),
        ({"3": 3}, "val/COCO_val2014_000000000003.jpg", "3"),
        ({"000000000003.jpg": "000000000003.jpg"}, 3, "000000000003.jpg"),
    ],
)
def test_keys_match_by_name_and_by_id(ids, key, name):
    assert with_ids(ids).match([key])[key].name == name


@pytest.mark.parametrize(
    ("ids", "key"),
    [
        ({"cat.jpg": 3}, "3.jpg"),
        ({"000000000004.jpg": 3}, "000000000003.jpg"),
        ({"a.jpg": 1, "1.jpg": 1}, 1),
    ],
)
def test_no_match_shows_both_sides(ids, key):
    with pytest.raises(InputError, match=f"for '{next(iter(ids))}'.*images are {key!r}"):
        with_ids(ids).match([key])


def test_leftovers_are_reported_in_a_line_each(caplog):
    caplog.set_level("INFO")
    captions = with_splits(dict.fromkeys(numbered(6)))
    assert list(captions.match(["0.jpg", "x.jpg"], report=False)) == ["0.jpg"]
    assert not caplog.messages
    captions.match(["0.jpg", "x.jpg"])
    assert caplog.messages == [
        "Captioned images with no match: 5 of 6 ('1.jpg', '2.jpg', '3.jpg', ...)",
        "Images with no caption: 1 of 2 ('x.jpg')",
    ]


def test_given_splits():
    splits = {"d": "train", "a": "train", "b": "val", "c": "test", "e": None, "f": "unlisted"}
    captions = with_splits(splits)
    found = [select(captions, splits, split) for split in ("train", "Dev", "test")]
    assert found == [["a", "d", "e"], ["b"], ["c"]]
    with pytest.raises(InputError, match=r"val split is empty.*'b'.*'a', 'c'"):
        select(captions, ["a", "c"], "val")
    with pytest.raises(InputError, match="'tset' is no split"):
        select(captions, splits, "tset")


@pytest.mark.parametrize("rest", ["train", None])
@pytest.mark.parametrize("count", [2, 3, 400])
def test_val_is_carved_from_train(rest, count):
    splits = {**dict.fromkeys(numbered(count), rest), "held": "test"}
    captions = with_splits(splits)
    train, val, test = (select(captions, splits, split) for split in SPLITS)
    assert sorted(train + val) == sorted(numbered(count)) and test == ["held"]
    assert len(val) <= max(1, count // 10) and select(captions, val, "val") == val


def test_rows_that_are_added_to_train_move_no_other_image():
    before = dict.fromkeys(numbered(300))
    added = numbered(20, "corrected-")
    after = before | dict.fromkeys(added, "train")
    train, val, test = (select(with_splits(before), before, split) for split in SPLITS)
    assert len(train) > 250
    found = [select(with_splits(after), after, split) for split in SPLITS]
    assert found == [sorted(train + added), val, test]


def test_val_never_takes_the_only_hashed_training_image():
    captions = with_splits(dict.fromkeys(numbered(40)) | {"added": "train"})
    keys = ["0.jpg", "13.jpg", "added"]  # 13.jpg is in test
    assert select(captions, keys, "train") == ["0.jpg", "added"]
    with pytest.raises(InputError, match="val split is empty"):
        select(captions, keys, "val")


def test_no_test_split_is_invented_beside_given_ones():
    splits = {"a": "train", "b": "val"}
    with pytest.raises(InputError, match="only train and val"):
        select(with_splits(splits), splits, "test")


def test_the_made_split_is_about_90_5_5_logged_once_and_stable(caplog):
    caplog.set_level("INFO")
    names = numbered(4000)
    captions = with_splits(dict.fromkeys(names))
    parts = [select(captions, names, split) for split in SPLITS]
    assert [len(part) / 4000 for part in parts] == pytest.approx([0.9, 0.05, 0.05], abs=0.015)
    assert len(caplog.messages) == 1
    grown = with_splits(dict.fromkeys(reversed(numbered(5000))))
    assert [select(grown, names, split) for split in SPLITS] == parts
    assert [select(grown, *pair) for pair in zip(parts, SPLITS, strict=True)] == parts


def test_the_made_split_never_changes():
    """These are the names whose `sha256sum` starts below 0ccc or above f333."""
    names = numbered(40)
    captions = with_splits(dict.fromkeys(names))
    train, val, test = (select(captions, names, split) for split in SPLITS)
    assert (val, test) == (["26.jpg"], ["13.jpg", "15.jpg"])
    assert select(captions, train, "train") == train


@given(st.integers(0, 10**6), st.integers(3, 10), st.sampled_from([0, 1, 5, 100]))
def test_few_images_fill_every_part_and_select_again(seed, count, unmatched):
    names = numbered(count + unmatched, f"{seed}-")
    captions, keys = with_splits(dict.fromkeys(names)), names[:count]
    if unmatched:  # images all in one held-out part can only be taken for that part's results
        assume(not any(set(keys) <= set(select(captions, names, s)) for s in ("val", "test")))
    train, val = (select(captions, keys, split) for split in ("train", "val"))
    test = [key for key in select(captions, names, "test") if key in keys]
    assert train and val and len({*train, *val, *test}) == len(train + val + test)
    assert select(captions, val, "val") == val
    if test:
        assert sorted(train + val + test) == sorted(keys)
        assert select(captions, keys, "test") == select(captions, test, "test") == test
    else:  # no other image is ever taken for it
        with pytest.raises(InputError, match="test"):
            select(captions, keys, "test")
