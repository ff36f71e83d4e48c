"""Text as a table's cell that neither a spreadsheet nor a terminal acts on, and back again."""

import re

from multiview_core.files.keys import CONTROLS_BY_SYMBOL, controls_as_symbols

# A spreadsheet may split a line at any of these separators, whichever the file itself uses.
_CELL_START = r"(\A|[,;\n])"
_FORMULA = r"""(?=['"]*[=+\-@])"""


def escape_cell(text: str) -> str:
    """Put an apostrophe before each possible formula, and show controls but `\\n` as symbols."""
    shown = "\n".join(map(controls_as_symbols, text.split("\n")))
    return re.sub(_CELL_START + _FORMULA, r"\1'", shown)


def unescape_cell(cell: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell).translate(CONTROLS_BY_SYMBOL)
