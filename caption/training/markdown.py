"""Users' text in the Markdown of cards and tables."""

import re

from multiview_core.files.keys import controls_as_symbols

_MARKUP = re.compile(r"[\\`*_~$|&!<>\[\]]|:(?=//)|(?<=www)\.")


def escape_markdown(text: str) -> str:
    """Keep `text` inside one cell of a table, and from becoming a link, a tag or emphasis."""
    return _MARKUP.sub(r"\\\g<0>", controls_as_symbols(text))
