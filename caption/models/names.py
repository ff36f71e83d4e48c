"""Names as a view: the few names of a long list whose text vectors are nearest to a photo.

The decoder attends to them, and may point at one in place of writing a word. So it can write a
name that it never saw in training.

Shapes: B images, N names in the list, K names per image, W width of the view's summary.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from caption.models.batches import Packing, RegionBatch
from caption.text.scripts import LETTERS, normalize
from multiview_core.errors import InputError
from multiview_core.files.text import read_text

POINTERS = 12
"""K, the number of names that a photo gets."""
CUES = 5
"""The numbers that follow a name's vector in its region. See `Names.add_view`."""
HEAD_START = 0.015
"""What is added to the cosine of a name that the user gives for a job, and so expects to see."""
MOST_NAMES, LONGEST_NAME = 200_000, 100

_PLURAL = re.compile(r"(?<![sui])s$|\b(people|children|men|women)$")
_SEPARATOR = re.compile(r"[,;]|\S\s*\t\s*\S")


def read_names(paths: Iterable[Path]) -> list[str]:
    """Return the names in files that have one on each line."""
    names: list[str] = []
    for path in paths:
        typed = read_text(path).splitlines()
        if {bool(_SEPARATOR.search(line)) for line in typed if line.strip()} == {True}:
            raise InputError(
                f"{path} has several names or columns on each line. --names takes a file with one "
                "name on each line."
            )
        lines = [normalize(line) for line in typed]
        for number, line in enumerate(lines, 1):
            if len(line) > LONGEST_NAME:
                raise InputError(
                    f"Line {number} of {path} has over {LONGEST_NAME} characters. --names takes a "
                    "file with one name on each line."
                )
        if not (found := [line for line in lines if LETTERS.search(line)]):
            raise InputError(f"{path} has no name. --names takes a file with one on each line.")
        names += found
    if len(names) > MOST_NAMES:
        raise InputError(f"--names gives {len(names):,} names, above the limit of {MOST_NAMES:,}.")
    return names


def is_plural(name: str) -> bool:
    return bool(_PLURAL.search(name))


def prompt(name: str) -> str:
    """Return the sentence whose vector from the text tower stands for a name."""
    return f"this is a photo of {name.lower()}."


@dataclass(frozen=True, eq=False)
class Names:
    """A list of names with their vectors. A model that does not point has an empty one."""

    texts: Sequence[str] = ()
    vectors: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.int8))
    """[N, W] in int8. Only their directions count."""
    favoured: frozenset[str] = frozenset()
    """The names that get a `HEAD_START`."""

    def extended(self, texts: Sequence[str], vectors: np.ndarray) -> "Names":
        """Add names. One that differs from an earlier name only in case takes that one's place."""
        new = torch.from_numpy(vectors).float()
        new = (127 * new / new.abs().amax(dim=1, keepdim=True)).round().to(torch.int8)
        every = [*self.texts, *texts]
        rows = list({text.casefold(): row for row, text in enumerate(every)}.values())
        return Names([every[row] for row in rows], torch.cat([self.vectors, new])[rows])

    def tags(self, views: Sequence[RegionBatch], count: int) -> list[list[str]]:
        """Return each image's nearest names, best first."""
        return self._texts(self._nearest(views[0], min(count, len(self.texts)))[1])

    def add_view(self, views: list[RegionBatch]) -> tuple[list[RegionBatch], list[list[str]]]:
        """Return the views followed by the images' names as one more, and those names."""
        images = views[0].packing.images
        if not self.texts:
            return views, [[] for _ in range(images)]
        cosines, rows = self._nearest(views[0], POINTERS)
        texts = self._texts(rows)
        vectors = F.normalize(self._directions[rows] - self._centre, dim=2)
        cues = [  # each is scaled to vary by about 1
            (cosines - 0.1) * 40,
            (cosines[:, :1] - cosines) * 60,
            torch.arange(1.0, POINTERS + 1).log().expand(images, -1),
            (vectors @ vectors.mT).tril(-1).amax(dim=2) * 3,  # high for a better name's synonym
            torch.tensor([[is_plural(name) for name in names] for names in texts]),
        ]
        features = torch.cat([vectors * vectors.shape[2] ** 0.5, torch.stack(cues, dim=2)], dim=2)
        boxes = torch.tensor([0.0, 0, 1, 1]).repeat(images * POINTERS, 1)
        packing = Packing(images, POINTERS, None, None)
        return [*views, RegionBatch(features.flatten(0, 1).half(), boxes, packing)], texts

    def _nearest(self, view: RegionBatch, count: int) -> tuple[Tensor, Tensor]:
        """Return the cosines and the rows [B, count] of the names nearest to each summary."""
        summaries = F.normalize(view.first_regions().float(), dim=1)
        return (summaries @ self._directions.T + self._head_starts).topk(count)

    def _texts(self, rows: Tensor) -> list[list[str]]:
        return [[self.texts[row] for row in image] for image in rows.tolist()]

    @cached_property
    def _directions(self) -> Tensor:
        return F.normalize(self.vectors.float(), dim=1)

    @cached_property
    def _head_starts(self) -> Tensor:
        return HEAD_START * torch.tensor([text in self.favoured for text in self.texts])

    @cached_property
    def _centre(self) -> Tensor:
        return self._directions.mean(dim=0)
