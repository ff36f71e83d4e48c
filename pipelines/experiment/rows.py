"""A row of an experiment's table, and the features that it reads."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from caption.saving.saved_model import ModelSpec
from pipelines.jobs.steps import fingerprint, model_fingerprint
from pipelines.jobs.training import TrainingOptions


@dataclass(frozen=True)
class StoreNeed:
    views: tuple[str, ...] = ()
    """The primary comes first."""
    box_source: str | None = None
    """The view whose boxes all others pool (AMV). With None, each view has its own regions."""
    model: Path | None = None
    """A saved model, whose views are extracted by its own recipes."""

    @classmethod
    def of_model(cls, folder: Path) -> "StoreNeed":
        inputs = ModelSpec.read(folder).inputs
        source = inputs.source_of(inputs.views[0]).name
        pools = inputs.box_source and inputs.names != [source]
        return cls(tuple(inputs.names), source if pools else None, folder)


@dataclass(frozen=True, eq=False)
class Row:
    """A row has one of three: `training`, the `members` of an ensemble, or a saved `model`."""

    name: str
    need: StoreNeed
    training: TrainingOptions | None = None
    parent: "Row | None" = None
    """The trained row whose model of the same seed `training` starts from."""
    members: tuple["Row", ...] = ()
    model: Path | None = None

    @property
    def sources(self) -> tuple["Row", ...]:
        return (self.parent,) if self.parent else self.members

    @cached_property
    def lineage(self) -> list["Row"]:
        """The rows that this one is made from, and then itself."""
        return [*dict.fromkeys(row for source in self.sources for row in source.lineage), self]

    @cached_property
    def digest(self) -> str:
        """A hash of its definition. A changed row trains anew, and equal rows share their runs."""
        parts: list[object] = [self.need.views, [row.digest for row in self.sources]]
        if self.need.model:
            parts += [model_fingerprint(self.need.model)]
        if options := self.training:
            chosen = {name: value for name, value in options.chosen().items() if name != "views"}
            files = [options.glove], options.text, options.names
            parts += [
                sorted(chosen.items()),
                [[file and file.name for file in kind] for kind in files],
            ]
        return fingerprint(parts)[:10]

    def options(self, seed: int, start: Path | None) -> TrainingOptions:
        """Return the options of one run. `start` is the folder of the parent's run."""
        assert self.training is not None
        chosen, init = self.training.chosen(), start or self.training.init
        settings = {"seed": chosen.get("seed", seed), **self.training.settings}
        if not init:
            settings["primary"] = self.need.views[0]
        settings["views"] = self.need.views
        return replace(self.training, settings=settings, init=init)


def plain_name(name: str) -> str:
    """Return a form of `name` that any file system takes."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60] or "row"
