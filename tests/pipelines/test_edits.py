"""People correct outputs, before and while jobs run. None of their text may be lost."""

import csv
import io
import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import pipelines
from caption.data.results import read_results
from pipelines.jobs import caption_worker
from pipelines.outputs import caption_file, journal
from tests.pipelines.squares import BROKEN, COLOURS, NAMES, draw, fresh, model, photos  # noqa: F401
from tests.support import lines, run

OUTPUTS = ["out.jsonl", "out.json", "out.csv", "out.tsv", "sidecars"]
FIXTURES = Path(__file__).parents[1] / "fixtures"


class Killed(BaseException):
    pass


def caption(out, **flags):
    return pipelines.caption_images(out=out, format="txt" if out == "sidecars" else None, **flags)


def read_rows(out):
    """Read an output as another program would. A row that a kill cut short is left out."""
    if out == "sidecars":
        paths = sorted(Path(out).glob("*.txt"))
        return [
            {"image": f"{path.stem}.bmp", "caption": path.read_text().strip()} for path in paths
        ]
    text = Path(out).read_text() if Path(out).exists() else ""
    text = text[: text.rfind("\n") + 1]
    if out.endswith("sv"):
        return list(csv.DictReader(io.StringIO(text), delimiter=",\t"[out.endswith("tsv")]))
    return lines(text) if out.endswith("l") else json.loads(text or "[]")


def key_of(row):
    return row.get("image", row.get("image_id"))


def correct(out, key, text):
    """Give a row another caption, or with None delete it. Tell whether there was such a row."""
    if out == "sidecars":
        Path(out).mkdir(exist_ok=True)
        path = Path(out, key).with_suffix(".txt")
        path.write_text(text) if text else path.unlink(missing_ok=True)
        return True
    if key not in map(key_of, rows := read_rows(out)):
        return False
    columns = list(rows[0])
    rows = [row | {"caption": text} if key_of(row) == key else row for row in rows]
    rows = [row for row in rows if row["caption"]]
    with Path("saving").open("w", newline="") as file:
        if out.endswith("sv"):
            table = csv.DictWriter(file, columns, delimiter=",\t"[out.endswith("tsv")])
            table.writeheader(), table.writerows(rows)
        elif out.endswith("l"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            print(json.dumps(rows, indent=1), file=file)
    # Some editors write in place, and others rename a new file.
    (os.replace if len(text or "") % 2 else shutil.copyfile)("saving", out)
    return True


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("out", OUTPUTS)
def test_runs_kills_changed_photos_and_edits_in_any_order(out, seed, monkeypatch):
    generator, edits, dangers = random.Random(f"{out} {seed}"), {}, {"kill": 0, "edit": 0}
    honest_write, honest_replace = journal.write_whole, Path.replace
    honest_lines = caption_worker.CaptionWork._lines

    def edit():
        key = generator.choice(NAMES)
        text = generator.choice([None, f'Mine, "no. {generator.randrange(1000)}"'])
        if correct(out, key, text):
            edits[key] = text

    def write(file, content):
        if generator.random() < dangers["kill"]:
            honest_write(file, content[: generator.randrange(len(content))])
            raise Killed
        honest_write(file, content)

    def replace(path, target):
        if generator.random() < dangers["kill"]:
            raise Killed
        return honest_replace(path, target)

    def lines_after_an_edit(*arguments):
        if generator.random() < dangers["edit"]:
            edit()
        return honest_lines(*arguments)

    for module in (journal, caption_file):
        monkeypatch.setattr(module, "write_whole", write)
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(caption_worker.CaptionWork, "_lines", lines_after_an_edit)
    monkeypatch.setattr(caption_worker, "BATCH_SIZE", 2)
    draw("images/kept.bmp", 0)

    for _ in range(10):
        for name in generator.sample(NAMES, generator.randrange(4)):
            draw(f"images/{name}", generator.choice([*COLOURS, BROKEN]))
        if generator.random() < 0.5:
            edit()
        dangers.update(kill=generator.choice([0, 0, 0.25]), edit=generator.choice([0, 0, 0.6]))
        is_calm = False
        with suppress(Killed):
            caption(out)
            is_calm = not dangers["edit"]  # a row that is deleted meanwhile waits for a rerun
        dangers.update(kill=0, edit=0)
        found = [(key_of(row), row["caption"]) for row in read_rows(out)]
        theirs = {key: text for key, text in edits.items() if text}
        assert theirs.items() <= set(found)
        if is_calm:
            expected = {line["image"]: line["caption"] for line in fresh()} | theirs
            assert sorted(found) == sorted(expected.items())


@pytest.mark.parametrize("flags", [{}, {"redo": True}])
def test_a_sidecar_that_is_saved_during_a_run_is_kept(flags, monkeypatch):
    if flags:
        caption("sidecars", template="old {caption}")
    honest = caption_worker.CaptionWork._lines
    monkeypatch.setattr(
        caption_worker.CaptionWork,
        "_lines",
        lambda *arguments: correct("sidecars", "e.bmp", "mine") and honest(*arguments),
    )
    caption("sidecars", **flags)
    assert [row["caption"][:2] for row in read_rows("sidecars")] == ["a "] * 4 + ["mi"]


def test_a_persons_skipped_list_beside_sidecars_stays():
    Path("images/skipped.jsonl").write_text("mine\n")
    run("caption-images", "--format", "txt")
    assert Path("images/skipped.jsonl").read_text() == "mine\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_that_a_spreadsheet_saved_gets_new_rows_in_its_own_layout(encoding):
    caption("out.csv")
    saved = ["My captions;;;", "Caption;image;score;notes"]
    for row in read_rows("out.csv"):
        score = f"{float(row['score']):.9f}".replace(".", ",")
        saved.append(
            f'"{row["caption"]}";{row["image"]};{score};' + "é" * (row["image"] == "b.bmp")
        )
    Path("out.csv").write_text("\n".join(saved), encoding)
    for name in ("a.bmp", "b.bmp", "f.bmp"):
        draw(f"images/{name}", 5)
    assert caption("out.csv").captioned == 2
    now, text = Path("out.csv").read_bytes().decode("utf-8-sig").split("\n"), fresh()[0]["caption"]
    assert now[:2] == saved[:2] and now[3] == saved[3]
    assert now[2].startswith(f"{text};a.bmp;") and now[7].startswith(f"{text};f.bmp;")


@pytest.mark.parametrize(
    ("out", "damage", "cause"),
    [
        ("out.csv", lambda text: text.replace(b"square", b"carr\xe9"), "UTF-8"),
        ("out.csv", lambda text: text.replace(b"c.bmp,", b'c.bmp,"'), "Line 4"),
        ("out.csv", lambda text: text.replace(b"caption", b"text"), "header"),
        ("out.jsonl", lambda text: text + b"to do: check these", "last line"),
        ("out.jsonl", lambda text: text.replace(b'"c.bmp"', b"c.bmp"), "Line 3"),
        ("out.json", lambda text: text[:-9], "not valid JSON"),
    ],
)
def test_an_edit_that_cannot_be_read_is_refused_and_kept(out, damage, cause):
    caption(out)
    Path(out).write_bytes(damaged := damage(Path(out).read_bytes()))
    with pytest.raises(pipelines.InputError, match=cause):
        caption(out)
    assert Path(out).read_bytes() == damaged


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
def test_a_cut_file_is_filled_in(out):
    caption(out)
    expected = read_results(Path(out))
    Path(out).write_bytes(Path(out).read_bytes()[:-30])
    assert caption(out).captioned == 1
    assert read_results(Path(out)) == expected


def test_coco_ids_follow_the_captions_in_edited_rows_too():
    def with_ids(first):
        images = [{"id": first + n, "file_name": name} for n, name in enumerate(NAMES)]
        notes = [{"id": n, "image_id": first + n, "caption": "a square"} for n in range(5)]
        Path("refs.json").write_text(json.dumps({"images": images, "annotations": notes}))
        return caption("out.json", captions="refs.json")

    with_ids(1)
    correct("out.json", 2, "mine")
    expected = {number + 1: text for number, text in read_results(Path("out.json")).items()}
    assert with_ids(2).captioned == 0
    assert read_results(Path("out.json")) == expected and expected[3] == "mine"


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_merging_keeps_the_edits_of_the_parts_and_of_the_whole(suffix):
    for number in range(2):
        caption(part := f"parts/{number}.{suffix}", shard=f"{number}/2")
        correct(part, "a.bmp", "in a part")
    run("caption-merge", "parts", "--out", "out.jsonl")
    correct("out.jsonl", "b.bmp", "in the whole")
    run("caption-merge", "parts", "--out", "out.jsonl")
    for name in NAMES:
        draw(f"images/{name}", 5)
    assert caption("out.jsonl").captioned == 3
    found = read_results(Path("out.jsonl"))
    assert (len(found), found["a.bmp"], found["b.bmp"]) == (5, "in a part", "in the whole")
    assert caption_file.edited_keys(Path("out.jsonl")) == {"a.bmp", "b.bmp"}


@pytest.mark.parametrize("out", ["out.csv", "out.tsv"])
def test_a_table_holds_no_escape_or_formula_and_reads_back(out):
    for name in ("'=a.bmp", "b;=1.bmp"):
        draw(f"images/{name}", 0)
    caption(out, template="\x1b[2J\t=1;=2 {caption}")
    text = Path(out).read_text()
    assert not any(danger in text for danger in ("\x1b", "\t=", ";="))
    assert len(read_rows(out)) == 7
    found = read_results(Path(out))
    assert found["'=a.bmp"] == found["b;=1.bmp"] == f"\x1b[2J\t=1;=2 {fresh()[0]['caption']}"
    assert caption(out, template="\x1b[2J\t=1;=2 {caption}").already_done == 7


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--out", "out.xlsx"], "--format"), (["--template", "\udce9 {caption}"], "UTF-8")],
)
def test_a_misleading_suffix_and_an_undecodable_template_are_refused(flags, cause):
    assert cause in run("caption-images", *flags, status=2).stderr


@pytest.mark.parametrize("out", ["out.jsonl", "out.json", "out.csv", "sidecars"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_killed_output_of_each_format_version_resumes(version, out):
    """The job of each fixture was killed after it had stored three captions."""
    shutil.copytree(FIXTURES / f"output-v{version}", ".", dirs_exist_ok=True)
    flags = {"model": FIXTURES / "recurrent-v1/ric-daf", "redo": out == "sidecars"}
    draw("images/b.bmp", 5)
    done = caption(out, **flags)
    assert (done.captioned, done.already_done) == (3, 2)
    expected = lines(run("caption-images", "--model", flags["model"]).stdout)
    found = {key_of(row): row["caption"] for row in read_rows(out)}
    assert found == {line["image"]: line["caption"] for line in expected}


def test_an_output_inherits_no_setting_and_its_refusal_names_the_old_value():
    caption("out.jsonl", sample=True, top_p=0.9)
    with pytest.raises(pipelines.InputError, match=r"top_p was 0\.9"):
        caption("out.jsonl", sample=True)


def test_a_last_caption_that_a_person_shortened_is_not_taken_for_a_cut():
    caption("out.csv")
    rows = [f"{row['image']},{row['caption']}" for row in read_rows("out.csv")]
    Path("out.csv").write_text(shortened := "\n".join(["image,caption", *rows])[:-4])
    assert caption("out.csv").captioned == 0
    assert Path("out.csv").read_text() == shortened
