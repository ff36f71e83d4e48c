"""The scores of `general` and its peers on COCO, and its faults."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import smolvlm
from benchmarks.coco.general import Recipe
from benchmarks.quality.table import DANGLING, markdown
from caption.metrics import METRICS
from caption.text.scoring import tokenize
from multiview_core.files.atomic import write_json
from multiview_core.files.text import read_json
from multiview_core.jobs.progress import tracked
from pipelines import caption_images, evaluate

PROMPT_PHOTOS, BATCH_SIZE = 48, 8
"""SmolVLM's prompt is chosen on this many of the `val` photos."""
PERSON = re.compile(
    r"\b(m[ae]n|wom[ae]n|person|people|boy|girl|child|children|kid|baby|toddler|guy|lady|ladies|"
    r"player|someone|crowd|family|skier|surfer|skateboarder|snowboarder|rider|batter|chef)s?\b",
    re.IGNORECASE,
)

Captions = Mapping[str, str]


def table(recipe: Recipe) -> str:
    keys = [Path(name).name for name in (recipe.data / "val2017.txt").read_text().split()]
    general, prompt = recipe.general(), _best_prompt(recipe)
    systems = {
        "general": _from_photos(recipe, general, keys),
        "sentences alone": _from_photos(recipe, recipe.text_alone(), keys),
        "starter": _from_photos(recipe, Path("starter"), keys),
        smolvlm.NAME: _from_smolvlm(recipe, prompt, keys),
    }
    scores = {name: _scores(recipe, found) for name, found in systems.items()}
    write_json(recipe.work / "scores.json", {"scores": scores})
    rows = [[name, *its.values()] for name, its in scores.items()]
    tested = _written(recipe, general, "test", features=recipe.features, split="test")
    references = {row["image"]: row["captions"] for row in recipe.split("test")}
    return "\n\n".join(
        [
            markdown(["val2017.txt", *METRICS], rows),
            f"SmolVLM's prompt is: {smolvlm.PROMPTS[prompt]}",
            markdown(["test", *METRICS], [["general", *_scores(recipe, tested).values()]]),
            markdown(["Fault of general on test", "Captions"], faults(tested, references).items()),
        ]
    )


def faults(found: Captions, references: Mapping[str, Sequence[str]]) -> dict[str, str]:
    def share(flags: Iterable[object]) -> str:
        marks = list(map(bool, flags))
        return f"{sum(marks)} of {len(marks):,} ({sum(marks) / len(marks):.1%})"

    words = {key: tokenize(text) for key, text in found.items()}
    empty = [key for key in words if not any(map(PERSON.search, references[key]))]
    triples = [list(zip(it, it[1:], it[2:], strict=False)) for it in words.values()]
    return {
        "Names a person, and no reference does": share(PERSON.search(found[k]) for k in empty),
        "Ends badly": share(it[-1] in DANGLING for it in words.values()),
        "Repeats three words": share(len(set(it)) < len(it) for it in triples),
        "Lacks its capital or stop": share(
            it[0].islower() or it[-1] != "." for it in found.values()
        ),
    }


def _scores(recipe: Recipe, found: Captions, metrics: Sequence[str] = METRICS) -> dict[str, float]:
    scores = evaluate(found, recipe.captions, metrics=metrics)
    return {metric: scores[metric] for metric in metrics}


def _from_photos(recipe: Recipe, model: Path, keys: Sequence[str]) -> Captions:
    photos = [recipe.data / "images" / key for key in keys]
    found = _written(recipe, model, "val2017", images=photos)
    return {Path(key).name: text for key, text in found.items()}


def _written(recipe: Recipe, model: Path, name: str, **source: Any) -> Captions:
    out = recipe.work / "results" / f"{model.name}.{name}.jsonl"
    caption_images(out=out, model=model, captions=recipe.captions, **source)
    return {it["image"]: it["caption"] for it in map(json.loads, out.read_text().splitlines())}


def _best_prompt(recipe: Recipe) -> int:
    keys = [row["image"] for row in recipe.split("val")][:PROMPT_PHOTOS]
    return max(
        range(len(smolvlm.PROMPTS)),
        key=lambda n: _scores(recipe, _from_smolvlm(recipe, n, keys), ["CIDEr"])["CIDEr"],
    )


def _from_smolvlm(recipe: Recipe, prompt: int, keys: Sequence[str]) -> Captions:
    path = recipe.work / "results" / f"smolvlm-{prompt}.json"
    found = read_json(path) if path.exists() else {}
    missing = [key for key in keys if key not in found]
    starts = range(0, len(missing), BATCH_SIZE)
    for start in tracked("SmolVLM", starts, len(starts), "batches"):
        batch = missing[start : start + BATCH_SIZE]
        photos = [recipe.data / "images" / key for key in batch]
        found |= zip(batch, smolvlm.caption(photos, smolvlm.PROMPTS[prompt]), strict=True)
        write_json(path, found)
    return {key: found[key] for key in keys}
