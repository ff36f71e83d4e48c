"""The sentences without photos that `general` learns from, and the form of all its captions."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml
from timm.data import ImageNetInfo

from extract.detectors import vocabulary

SCENES = yaml.safe_load(Path(__file__).with_name("scenes.yaml").read_text())
DOG_BREEDS = range(151, 269)
"""These classes of ImageNet are left out, since people caption a dog as a dog."""
KNOWN_FROM = 20
"""A name whose words are each in COCO's captions this often needs no sentences of its own."""

_CRUDE = re.compile(r"\b(cock|nipple|breast|cleavage|butt|crotch|bra|brassiere)\b")
"""Names in the lists that would be crude in a wrong caption."""
_PHOTOGRAPHED = re.compile(
    r"\b(m[ae]n|wom[ae]n|person|people|boy|girl|child|children|kid|guy|lady|player|skier|surfer|"
    r"skateboarder|snowboarder|baseball|tennis|car|bus|buses|truck|train|motorcycle|plane|"
    r"airplane|boat|street|hydrant|bird|cat|dog|horse)s?\b",
    re.IGNORECASE,
)


def tidy(caption: str) -> str:
    """Give a caption the capital and the stop that a quarter of COCO's lack."""
    caption = " ".join((caption.lower() if caption.isupper() else caption).split())
    caption = re.sub(r" ([,.])", r"\1", caption).rstrip(".,;!")
    return f"{caption[:1].upper()}{caption[1:]}."


def unphotographed(captions: Iterable[str]) -> list[str]:
    """Keep the captions of the subjects that the training photos lack, such as food and rooms."""
    return [tidy(caption) for caption in captions if not _PHOTOGRAPHED.search(caption)]


def made_up(captions: Iterable[str]) -> list[str]:
    """Make sentences about the objects and the activities that these captions hardly name."""
    generator = random.Random(0)
    counts = Counter(word for text in captions for word in re.findall(r"[a-z]+", text.lower()))
    rare = [name for name in _names() if min(counts[word] for word in name.split()) < KNOWN_FROM]
    made = [*_objects(rare, generator), *_people(generator), *_animals(generator)]
    made = [sentence for sentence in made if not _CRUDE.search(sentence)]
    return [re.sub(r"\b([Aa]) (?=[aeio]|u(?!ni))", r"\1n ", sentence) for sentence in made]


def _names() -> list[str]:
    """Return the names of ImageNet's classes and of Visual Genome's objects, in the singular."""
    classes = ImageNetInfo().label_descriptions()
    listed = [name for number, name in enumerate(classes) if number not in DOG_BREEDS]
    names = {name.partition(",")[0] for name in (*listed, *vocabulary.names("objects"))}
    return sorted(name for name in names if re.fullmatch(r"[a-z ]+(?<![^s]s)", name))


def _objects(names: Iterable[str], generator: random.Random) -> Iterator[str]:
    for name in names:
        first, second = generator.sample(SCENES["places"], 2)
        yield f"A close up of a {name}."
        yield f"A {name} {first}."
        yield f"A {generator.choice(SCENES['colours'])} {name} {second}."


def _people(generator: random.Random) -> Iterator[str]:
    def pick(part: str) -> str:
        return generator.choice(SCENES[part])

    for activity in _phrases("activities") * 7:
        yield f"A {pick('people')} is {activity}."
        yield f"A {pick('people')} in a {pick('colours')} {pick('clothes')} is {activity}."
        yield f"{pick('groups')} {activity}."


def _animals(generator: random.Random) -> Iterator[str]:
    for activity in _phrases("animal_activities") * 12:
        animal = generator.choice(SCENES["animals"])
        yield f"A {generator.choice(SCENES['coats'])} {animal} is {activity}."
        yield f"Two {animal.replace('puppy', 'puppie')}s are {activity}."


def _phrases(part: str) -> list[str]:
    return [f"{verb} {ending}" for verb, endings in SCENES[part].items() for ending in endings]
