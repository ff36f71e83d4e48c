"""The HTML file. Jinja escapes every value, and the page's script gets only numbers."""

import base64
import hashlib
import logging
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from multiview_core.errors import InputError
from multiview_core.files.atomic import write_bytes

log = logging.getLogger(__name__)

MARK = '<meta name="generator" content="multiview-caption report">'


def check_replaceable(out: Path, overwrite: bool) -> None:
    """Refuse to replace any file but an earlier report, unless `overwrite` is given."""
    if not out.exists():
        return
    if not out.is_file():
        raise InputError(f"{out} is not a regular file. The report needs one, such as report.html.")
    with out.open("rb") as file:
        head = file.read(512)
    if head and MARK.encode() not in head and not overwrite:
        raise InputError(
            f"{out} exists and is not a report. Choose another --out, or replace it with "
            "--overwrite."
        )


def write_page(out: Path, kind: str, **content: Any) -> None:
    """Fill the template `kind`.html, which has the script `kind`.js."""
    style, script = _resource("report.css"), _resource(f"{kind}.js")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template(f"{kind}.html").render(
        mark=Markup(MARK),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )
    write_bytes(out, page.encode("utf-8", "backslashreplace"))  # a file name may not be UTF-8
    log.info("Wrote %s (%.1f MB).", out, out.stat().st_size / 1e6)


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
