"""The names of Visual Genome's 1,600 objects and 400 attributes, in bottom-up attention's order."""

from importlib import resources
from typing import Literal

Kind = Literal["objects", "attributes"]


def synonyms(kind: Kind) -> list[list[str]]:
    """Return every spelling of each class, the usual one first."""
    text = resources.files(__package__).joinpath(f"visual_genome_{kind}.txt").read_text("utf-8")
    return [line.split(",") for line in text.splitlines() if not line.startswith("#")]


def names(kind: Kind) -> list[str]:
    return [spellings[0] for spellings in synonyms(kind)]
