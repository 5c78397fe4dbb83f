"""Finding a design by its name, in the table or in a user's file."""

import re
from typing import Any

from kvloom.flows.designs.design import Design
from kvloom.flows.designs.table import DESIGNS
from kvloom.spec.errors import InputError
from kvloom.spec.plugins import is_plugin, load_plugin

DESIGN_NAMES = tuple(DESIGNS)


def find_design(name: str) -> Design[Any]:
    """A built-in design, or the user's own as ``file.py:Name``."""
    if is_plugin(name):
        design = load_plugin(name)
        if not isinstance(design, Design):
            raise InputError(f"{name} is a {type(design).__name__}, not a kvloom Design")
        return design
    core, is_axi = re.subn("[-_]axi$", "", name)  # The Verilog's name will do for an AXI top.
    if is_axi and (core := core.replace("_", "-")) in DESIGNS:
        if not DESIGNS[core].axi:
            choices = ", ".join(key for key, row in DESIGNS.items() if row.core)
            raise InputError(f"{core} has no AXI top; choose from {choices}")
        name = f"{core}-axi"
    if name not in DESIGNS:
        raise InputError(f"unknown design {name!r}; choose from {', '.join(DESIGN_NAMES)}")
    return DESIGNS[name]


def is_built_in(design: Design[Any]) -> bool:
    """False for a changed copy of a row too, which the row's proofs and AXI top may not fit."""
    return DESIGNS.get(design.name) is design
