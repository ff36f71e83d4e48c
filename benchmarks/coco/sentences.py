"""The sentences without photos that `general` learns from, and the form of all its captions."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from caption.models.names import is_plural, prompt
from caption.text.pointers import takes_an

SCENES = yaml.safe_load(Path(__file__).with_name("scenes.yaml").read_text())
BARE_SHARE = 0.15
"""The share of a name's sentences that give it no setting."""

_DESCRIBES = re.compile(
    r"(?:an?|two|three|some)(?: [a-z]+){1,5} "
    r"(?:in|on|at|with|near|over|under|against)(?: [a-z]+){2,6}"
)
_NO_DESCRIPTION = re.compile(
    r"\b(person|actor|artist|character|i|you|we|my|your|our|this|was|were|will|has|have|for|"
    r"during|after|before|photo|picture|image|stock|vector|illustration|beautiful|pretty|sexy|"
    r"attractive|handsome|fat|homeless|refugee|muslim|christian|asian|african|indian|ethnicity)s?\b"
)


def tidy(caption: str) -> str:
    """Give a caption the capital and the stop that a quarter of COCO's lack."""
    caption = " ".join((caption.lower() if caption.isupper() else caption).split())
    caption = re.sub(r" ([,.])", r"\1", caption).rstrip(".,;!")
    return f"{caption[:1].upper()}{caption[1:]}."


def descriptive(alt_texts: Iterable[str]) -> list[str]:
    """Keep the alt texts that say plainly what is where, and judge nobody."""
    texts = (text.rstrip(" .") for text in alt_texts)
    return [tidy(t) for t in texts if _DESCRIBES.fullmatch(t) and not _NO_DESCRIPTION.search(t)]


def about_names(
    names: Sequence[str], count: int, embed: Callable[[Sequence[str]], np.ndarray]
) -> list[str]:
    """Make `count` sentences for each name, in the settings that suit its kind."""
    generator, kinds = random.Random(0), _kinds(names, embed)
    return [
        _with_articles(_sentence(name, kind, generator))
        for name, kind in zip(names, kinds, strict=True)
        for _ in range(count)
    ]


def about_activities() -> list[str]:
    """Make sentences about what people and pets do, which COCO's captions hardly cover."""
    generator = random.Random(0)
    return [*map(_with_articles, (*_people(generator), *_animals(generator)))]


def _kinds(names: Sequence[str], embed: Callable[[Sequence[str]], np.ndarray]) -> list[Any]:
    """Give each name the kind whose two nearest examples are nearest to it."""

    def directions(texts: Sequence[str]) -> np.ndarray:
        vectors = embed([prompt(text) for text in texts]).astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    kinds, own = list(SCENES["kinds"].values()), directions(names)
    centre = own.mean(axis=0)
    products = [(own - centre) @ (directions(kind["examples"]) - centre).T for kind in kinds]
    nearness = np.stack([np.sort(block)[:, -2:].sum(axis=1) for block in products])
    return [kinds[number] for number in nearness.argmax(axis=0)]


def _sentence(name: str, kind: dict[str, Any], generator: random.Random) -> str:
    many, frames = is_plural(name), kind.get("frames", [])
    subjects = kind.get("subjects") or SCENES["subjects"]["many" if many else "one"]
    form = generator.choice([*kind["settings"], *frames])
    if form not in frames:
        bare = generator.random() < BARE_SHARE
        form = generator.choice(subjects) + ("" if bare else f" {form}")
    if many:
        form = re.sub(r"\b[Aa]n? (?=(empty |COLOUR )?NAME)", "", form)
    colours = iter(generator.sample(SCENES["colours"], 3))
    return tidy(re.sub("COLOUR", lambda _: next(colours), form).replace("NAME", name))


def _with_articles(sentence: str) -> str:
    return re.sub(r"\b([Aa]) (?=(\S+))", lambda a: a[1] + "n" * takes_an(a[2]) + " ", sentence)


def _people(generator: random.Random) -> Iterator[str]:
    def pick(part: str) -> str:
        return generator.choice(SCENES[part])

    for activity in _phrases("activities") * 14:
        yield f"A {pick('people')} is {activity}."
        yield f"A {pick('people')} in a {pick('colours')} {pick('clothes')} is {activity}."
        yield f"{pick('groups')} {activity}."


def _animals(generator: random.Random) -> Iterator[str]:
    for activity in _phrases("animal_activities") * 24:
        animal = generator.choice(SCENES["animals"])
        yield f"A {generator.choice(SCENES['coats'])} {animal} is {activity}."
        yield f"Two {animal.replace('puppy', 'puppie')}s are {activity}."


def _phrases(part: str) -> list[str]:
    return [f"{verb} {ending}" for verb, endings in SCENES[part].items() for ending in endings]
