"""What both references and results must satisfy."""

import re
from collections.abc import Collection

from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

MAX_CAPTION_CHARACTERS = 20_000

_TOKEN = r"[/|]?(?:start|end|[bes]os|s|pad|cls|sep|(?:start|end)_?of_?\w+)\|?"
_MARKER = re.compile(rf"<{_TOKEN}>|\[{_TOKEN}\]|\b(?:start|end)seq\b", re.IGNORECASE)


def refuse_markers(captions: Collection[str], origin: object) -> None:
    """Refuse captions that nearly all keep another model's markers, which would count as words."""
    marked = [found for found in map(_MARKER.findall, captions) if found]
    if len(marked) > 0.9 * len(captions):
        raise InputError(
            f"The captions in {origin} keep markers such as {show_keys(marked[0])}, which would "
            "count as words. Remove them."
        )
