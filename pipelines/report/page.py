"""The HTML file. Jinja escapes every value, and the page's script gets only numbers."""

import base64
import hashlib
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from multiview_core.errors import InputError
from multiview_core.files.atomic import write_bytes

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


def write_page(out: Path, **content: Any) -> None:
    template, style, script = (
        resources.files(__package__).joinpath(f"report.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.from_string(template).render(
        mark=Markup(MARK),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )
    write_bytes(out, page.encode("utf-8", "backslashreplace"))  # a file name may not be UTF-8
