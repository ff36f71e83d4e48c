"""The manual against the code: its links, paths, commands, settings and Python examples."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from caption.training.settings import Settings
from pipelines.commands import demo
from pipelines.experiment.plan import read_plan
from tests.support import lines, run, toy_data

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]
COMMANDS = re.findall(r"^ +([\w-]+) = pipelines\.commands", (ROOT / "setup.cfg").read_text(), re.M)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands_in(page):
    script = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    typed = (shlex.split(line.partition(" > ")[0], comments=True) for line in script)
    return [words for words in typed if words and words[0] in COMMANDS]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_the_manuals_source_paths_exist():
    text = "".join(page.read_text() for page in MANUAL)
    folders = "benchmarks|caption|deploy|experiments|extract|multiview_core|pipelines|tests"
    paths = re.findall(rf"[` ]((?:{folders})/[\w./-]*)[` ]", text)
    paths += [f"benchmarks/{name}" for name in re.findall(r"-m benchmarks\.([a-z_]+)", text)]
    for path in paths:
        assert (ROOT / path).exists() or (ROOT / f"{path}.py").exists(), path


@each_page
def test_commands_have_the_flags_that_are_shown(page):
    for name, *arguments in commands_in(page):
        command = importlib.import_module(f"pipelines.commands.{name.replace('-', '_')}").main
        if isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= flags, arguments


@pytest.mark.parametrize(("preset", "column"), [("paper", 1), ("small", 2)])
def test_the_table_of_settings_is_whole_and_has_the_presets_values(preset, column):
    section = (ROOT / "docs/training.md").read_text().split("## Settings")[1].split("\n## ")[0]
    settings, shown = Settings.over(preset, {}).flat(), set()
    for row in re.findall(r"^\| (`.*) \|$", section, re.M):
        cells = [cell.strip() for cell in row.split("|")]
        shown.update(names := re.findall(r"`(\w+)`", cells[0]))
        if cells[column] and "fitted" not in cells[column]:
            values = dict(zip(names, cells[column].split(", "), strict=True))
            assert Settings.over(preset, values).flat() == settings, values
    assert shown == settings.keys()


def test_the_example_plan_is_read():
    Path("photos").mkdir()
    Path("captions.csv").touch()
    Path("plan.yaml").write_text(*blocks(ROOT / "docs/experiments.md", "yaml"))
    assert len(read_plan(Path("plan.yaml")).rows) == 4


def test_the_example_of_a_store_in_a_dataloader_runs(tmp_path):
    toy_data(tmp_path)
    Path("captions.jsonl").rename("captions.csv")  # a format is known by its content
    (example,) = (
        block for block in blocks(ROOT / "docs/python-api.md", "python") if "Loader" in block
    )
    exec(example, names := {})
    assert names["batch"]["features"].shape[::2] == (16, 12)


@pytest.mark.slow
def test_the_tutorials_commands_run(general):
    captions = demo.draw_scenes(Path("photos"), 15)
    *keys, new = captions
    splits = ["train"] * 10 + ["val", "val", "test", "test"]
    rows = (f"{key},{captions[key]},{split}" for key, split in zip(keys, splits, strict=True))
    Path("mine.csv").write_text("\n".join(["image,caption,split", *rows]))
    Path("corrections.csv").write_text(f"image,caption,split\n{new},{captions[new]},train")
    Path("new-photos").mkdir()
    shutil.move(f"photos/{new}", "new-photos")
    for command, *flags in commands_in(ROOT / "docs/tutorial.md"):
        if command == "caption-pipeline":  # METEOR would take most of the time
            flags += ["--metrics", "CIDEr"]
            if "general" in flags:  # as the tutorial says for under 100 photos
                flags += ["--config", "finetune"]
            assert "Gain over the starting" in run(command, *flags).stderr
        else:
            run(command, *flags)
    wording = re.compile(r"a \w+ \w+ on a \w+ background")
    assert all(wording.fullmatch(line["caption"]) for line in lines(Path("work/results.jsonl")))
    assert wording.search(Path("new2.csv").read_text())
