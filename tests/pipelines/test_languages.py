"""Captions as people write them, in any script: from training to captions and scores."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch

from caption.inference.explaining import explain
from caption.inference.writer import CaptionWriter
from caption.models.inputs import read_records
from caption.saving.saved_model import SavedModel
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from tests.support import lines, run, sets

FIXTURES = Path(__file__).parents[1] / "fixtures"
DOZEN = [
    "Nike T-shirt (Men's, XL), 100% cotton – $49.99!",
    "iPhone 15 Pro™ for €1.199,00 at MediaMarkt",
    'A dog sleeps. Its owner says "Good boy?"',
    "Sunset 🌅 with my family 👨‍👩‍👧 #blessed ❤️",
    "Ein großer Bär überquert die Straße.",
    "كلب أسود، يركض على الشاطئ؟",
    "כלב רץ בפארק (בבוקר).",
    "कुत्ता घास पर दौड़ता है।",
    "一只小狗在草地上奔跑。",
    "猫がソファーで寝ている、2匹のCat。",
    "สุนัขวิ่งอยู่ในสวน",
    "İki köpek ışıkta koşuyor…",
]
COLOURS = "red green blue yellow purple orange white black pink brown cyan grey"
CHINESE = [f"灰色背景上有一个{colour}色的圆。" for colour in "红绿蓝黄紫橙白黑粉棕青灰"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def make_data(captions):
    """Three images of each caption, of which the last is for validation."""
    store = FeatureStore.create(Path("features"), "umv", "a")
    store.add_view(ViewInfo("a", Recipe(imported=True, width=12)))
    rows = []
    with StoreWriter(store) as writer:
        for copy, split in enumerate(["train", "train", "val"]):
            for number, caption in enumerate(captions):
                key = f"{copy}-{number:02d}.jpg"
                writer.add({"a": Record(key, Regions(np.eye(12)[[number]]))})
                rows.append({"image": key, "caption": caption, "split": split})
    write_lines("captions.jsonl", rows)


def written(*flags):
    found = lines(run("caption-images", "--features", "features", *flags).stdout)
    return [line["caption"] for line in found if line["image"].startswith("2-")]


def evaluate(results, references):
    for name, texts in {"results": results, "references": references}.items():
        rows = ({"image": f"{n}.jpg", "caption": text} for n, text in enumerate(texts))
        write_lines(f"{name}.jsonl", rows)
    flags = "--captions", "references.jsonl", "--metrics", "BLEU-1,ROUGE-L,CIDEr", "--json"
    result = run("caption-eval", "results.jsonl", *flags)
    return json.loads(result.stdout), result.stderr


@pytest.fixture(scope="module")
def by_heart(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("dozen"))
        make_data(DOZEN)
        run("caption-train")
    return folder


def test_tiny_writes_a_dozen_captions_letter_for_letter(by_heart, monkeypatch):
    monkeypatch.chdir(by_heart)
    assert written() == DOZEN
    assert written("--sample") == DOZEN
    assert written("--model", "run", "--model", "run") == DOZEN


def test_attention_is_shown_for_whole_words(by_heart):
    model = SavedModel.load(by_heart / "run", cpu := torch.device("cpu"))
    records = read_records(FeatureStore(by_heart / "features"), "0-00.jpg", ["a"])
    found = explain(CaptionWriter([model], cpu, torch.float32), records, model.spec.decoding)
    assert found.words == [
        "Nike",
        " T-shirt",
        " (Men's,",
        " XL),",
        " 100%",
        " cotton –",
        " $49.99!",
    ]
    for kind, keys in {"guided": 2, "words": 8}.items():
        weights = found.maps[kind][0]
        assert weights.shape == (8, keys)
        assert weights.sum(axis=1) == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_fine_tuning_keeps_the_kind_and_learns_a_new_script(by_heart):
    make_data(captions := ["Собака бежит.", "고양이가 잔다!", "Ένα σκυλί;", DOZEN[0]])
    start = "--init", by_heart / "run"
    refusal = run("caption-train", *start, *sets(tokenizer="words"), status=2).stderr
    assert "tokenizer=subwords, which --init cannot change" in refusal
    run("caption-train", *start, *sets(epochs=30, learning_rate=3e-3, batch_size=2))
    assert written() == captions


@pytest.mark.slow
def test_unspaced_scripts_are_learnt_and_words_refuses_them():
    make_data(CHINESE)
    assert "scored by character" in run("caption-train", *sets(min_count=5)).stderr
    assert written() == CHINESE
    assert {len(text) for text in written("--max-length", 4, "--beam", 1)} == {4}
    flags = "--out", "words", *sets(tokenizer="words", epochs=1)
    assert "--set tokenizer=subwords" in run("caption-train", *flags, status=2).stderr
    assert not Path("words").exists()


@pytest.mark.parametrize(
    ("captions", "status"),
    [
        (["สุนัขวิ่งอยู่ในสวน", "แมวนอนหน้าโรงพยาบาล"], 2),
        (["สุนัข วิ่ง อยู่ ใน สวน", "แมว นอน หน้า โรงพยาบาล"], 0),
        (["a dog runs " * 100, "a sign says 一只小狗在草地上"], 0),
    ],
    ids=["Thai", "Thai with spaces", "one quotation"],
)
def test_words_is_refused_only_where_phrases_would_be_words(captions, status):
    make_data(captions)
    run("caption-train", *sets(tokenizer="words", epochs=1, max_length=8), status=status)


@pytest.mark.slow
def test_long_captions_are_kept_whole_or_counted():
    captions = [
        f"The picture shows one {colour} disc in the upper left corner. Behind it the ground fades "
        "from black on the left to white on the right. No text, people or other objects can be "
        f"seen anywhere. The finding is a {colour} disc."
        for colour in COLOURS.split()[:4]
    ]
    make_data(captions)
    assert "are cut" not in run("caption-train", *sets(batch_size=2)).stderr
    assert json.loads(Path("run/config.json").read_text())["max_length"] == 42
    assert written() == captions
    said = run("caption-train", "--out", "cut", *sets(max_length=20, epochs=1)).stderr
    assert "8 of 8 training captions are longer than max_length=20" in said
    assert "--set max_length=42" in said


def test_fine_tuning_that_raised_max_length_resumes():
    make_data(["a dog runs " * 10, "a cat"])
    run("caption-train", "--out", "short", *sets(max_length=8, epochs=1))
    for _ in range(2):
        run("caption-train", "--init", "short", *sets(epochs=1))
        assert json.loads(Path("run/config.json").read_text())["max_length"] == 30


@pytest.mark.parametrize(("flags", "length"), [([], 30), (["--config", "paper"], 16)])
def test_the_papers_length_holds_only_if_its_preset_is_named(monkeypatch, flags, length):
    monkeypatch.setattr("caption.training.planning.choose_preset", lambda *_: ("paper", "a GPU"))
    make_data(["a dog runs " * 10, "a cat"])
    size = sets(width=16, encoder_blocks=1, decoder_blocks=1, epochs=1, self_critical_epochs=0)
    run("caption-train", *flags, *size, *sets(embedding="random", tune_embedding="always"))
    assert json.loads(Path("run/config.json").read_text())["max_length"] == length


def test_unspaced_scripts_are_scored_by_character():
    scores, said = evaluate([text.replace("一", "")[:-1] for text in CHINESE], CHINESE)
    assert "scored by character" in said
    assert scores["BLEU-1"] == pytest.approx(100 * np.exp(1 - 12 / 11))
    assert scores["CIDEr"] > 500


@pytest.mark.parametrize(
    ("results", "references"),
    [
        (
            composed := ["một con chó đang chạy trên cỏ", "고양이가 소파에서 잔다"],
            [unicodedata.normalize("NFD", text) for text in composed],
        ),
        (
            ["कुत्ता घास पर दौड़ता", "小狗 在 草地 奔跑", "كلب أسود يركض"],
            ["कुत्ता घास पर दौड़ता।", "小狗 在 草地 奔跑 。", "كلب أسود، يركض"],
        ),
        (["iki köpek koşuyor", "suya vuruyor"], ["İki köpek koşuyor.", "Suya vuruyor."]),
    ],
    ids=["decomposed accents", "foreign punctuation", "Turkish capitals"],
)
def test_the_same_words_score_100(results, references):
    scores, _ = evaluate(results, references)
    assert [scores["BLEU-1"], scores["ROUGE-L"]] == pytest.approx([100, 100])


def test_foreign_punctuation_alone_scores_nothing():
    scores, said = evaluate(["।", "。", "،"], ["घास पर दौड़ता।", "小狗 奔跑 。", "كلب أسود، يركض"])
    assert list(scores.values()) == pytest.approx([0, 0, 0], abs=1e-6)
    assert "no words" in said


def test_a_format_2_model_writes_what_it_wrote():
    shutil.copytree(FIXTURES / "model-v2", "run")
    found = lines(run("caption-images", "--features", FIXTURES / "run-v1/features").stdout)
    expected = lines(Path("run/expected.jsonl"))
    assert [line["caption"] for line in found] == [line["caption"] for line in expected]
    scores = [line["score"] for line in expected]
    assert [line["score"] for line in found] == pytest.approx(scores, abs=1e-4)
