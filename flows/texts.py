"""Verilog, Tcl, C and Markdown from the templates beside this file."""

from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kvloom.flows"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, /, **values: Any) -> str:
    """Nothing is escaped, so give only names and numbers that have been checked."""
    return _TEMPLATES.get_template(f"{template}.j2").render(values)
