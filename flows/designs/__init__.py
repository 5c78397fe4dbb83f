"""The design table. Each family module beside this file lists its designs in ``DESIGNS``."""

import importlib
from typing import Any

from kvloom.flows.designs.design import Design
from kvloom.spec.errors import InputError
from kvloom.spec.plugins import is_plugin, load_plugin

# Naming the family here lets a command load only the hardware that it needs.
_FAMILY = {
    "router": "noc",
    "dedup": "noc",
    "mesh": "noc",
    "takv": "fabric",
    "fabric": "fabric",
    "mac": "attention",
    "reduce": "attention",
    "pad": "meshkv",
    "tile": "meshkv",
    "meshkv": "meshkv",
    "fp-add": "fp",
    "fp-mul": "fp",
    "fp-fma": "fp",
    "fp-convert": "fp",
    "fp-compare": "fp",
    "fp-exp": "fp",
    "fp-recip": "fp",
    "pim-bank": "pim",
    "pim-channel": "pim",
    "papi-scheduler": "pim",
}
DESIGN_NAMES = tuple(_FAMILY)


def find_design(name: str) -> Design[Any]:
    """A built-in design, or the user's own as ``file.py:Name``."""
    if is_plugin(name):
        design = load_plugin(name)
        if not isinstance(design, Design):
            raise InputError(f"{name} is a {type(design).__name__}, not a kvloom Design")
        return design
    if name not in _FAMILY:
        raise InputError(f"unknown design {name!r}; choose from {', '.join(DESIGN_NAMES)}")
    family = importlib.import_module(f"{__name__}.{_FAMILY[name]}")
    return next(design for design in family.DESIGNS if design.name == name)
