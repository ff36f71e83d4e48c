"""Progress reports from library code. As with `logging`, the application chooses the display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[int], None]
Display = Callable[[str, int | None, str], AbstractContextManager[Advance]]


@contextmanager
def _silent(title: str, total: int | None, unit: str) -> Iterator[Advance]:
    yield lambda count: None


_display: Display = _silent


def set_display(display: Display) -> None:
    global _display
    _display = display


def track(title: str, total: int | None, unit: str = "images") -> AbstractContextManager[Advance]:
    """Show progress: in `with track("Extracting", n) as advance:`, call `advance(units_done)`."""
    return _display(title, total, unit)


def tracked(title: str, items: Iterable[Item], total: int, unit: str = "images") -> Iterator[Item]:
    """Yield the items, and count each as done when the next one is asked for."""
    with track(title, total, unit) as advance:
        for item in items:
            yield item
            advance(1)
