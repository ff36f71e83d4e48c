"""The HTML file. Jinja escapes every value, and none is placed in a page's script."""

import base64
import hashlib
import logging
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from multiview_core.files.guard import Guard

log = logging.getLogger(__name__)


def write_page(out: Path, page: str, overwrite: bool, basis: str = "") -> None:
    content = page.encode("utf-8", "backslashreplace")  # a file name may not be UTF-8
    Guard(overwrite).write(out, content, basis)
    log.info("Wrote %s (%.1f MB).", out, len(content) / 1e6)


def render(kind: str, **content: Any) -> str:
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
    return environment.get_template(f"{kind}.html").render(
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
