"""Progress reports from library code. As with `logging`, the application chooses the display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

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
