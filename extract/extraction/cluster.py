"""What a job needs of a cluster that does its work, and what the cluster needs of the work."""

from collections.abc import Callable, Generator, Iterable
from typing import Protocol, TypeVar

from extract.images.listing import ImageFile
from extract.images.location import parse_location
from multiview_core.speed.hardware import Hardware

Item = TypeVar("Item")
Result = TypeVar("Result")

Start = Callable[[Hardware, int], Callable[[Iterable[Item]], Iterable[Result]]]
"""Given its hardware and a number of decoding processes, it loads the models and returns a
function that applies them. It is pickled, and called once in each worker."""


class Cluster(Protocol):
    hardware: Hardware
    """The kind of device that the workers use, which this process need not have."""

    def map(
        self, start: Start[Item, Result], items: Iterable[Item], count: int, needs: str | None
    ) -> Generator[Result, None, None]:
        """Yield the results of `count` items, in any order. Workers must see the path `needs`."""


def first_file(images: Iterable[ImageFile]) -> str | None:
    """Return an image file that exists here, and that every worker should therefore see."""
    found = (image.absolute() for image in images if image.size() is not None)
    return next((parse_location(image.path)[0] for image in found), None)
