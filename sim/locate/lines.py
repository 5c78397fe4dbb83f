"""From lines of kvloom's own Verilog to those of an edited copy."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

_SMALL_EDIT = 8
"""An edit that replaces more lines than this says little of where one of them went."""


def changed_line(own: str, edited: str, lines: Sequence[int]) -> int | None:
    """Where a small edit touches these lines of ``own``, counted from 1 in ``edited``."""
    before, after = ([line.strip() for line in text.splitlines()] for text in (own, edited))
    for kind, first, end, place, _ in SequenceMatcher(
        None, before, after, autojunk=False
    ).get_opcodes():
        touched = range(first, max(end, first + 1))
        if kind != "equal" and len(touched) <= _SMALL_EDIT and set(touched) & set(lines):
            return place + 1
    return None


def assigning_line(text: str, module: str, net: str) -> int:
    """The first line of ``module`` that assigns to ``net``, or else that names it."""
    start = found.start() if (found := re.search(rf"\bmodule\s+{module}\b", text)) else 0
    name = re.escape(net.rpartition(".")[2])
    for pattern in (rf"\bassign\s+{name}\b", rf"\b{name}(\[[^=;]*\])?\s*<=", rf"\b{name}\b"):
        if found := re.compile(pattern).search(text, start):
            return text.count("\n", 0, found.start()) + 1
    return text.count("\n", 0, start) + 1
