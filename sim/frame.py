"""The values of many named wires in one cycle, held where compiled twins can fill them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kvloom.spec.errors import InputError


@dataclass(frozen=True)
class Wire:
    """One signal that a bench drives or compares.

    Attributes:
        name: A port of the top module or, for a probe, the dotted path to a signal below it.
        valid: The one-bit wire of the same frame that says when this one means something. While
            that is low, this one counts as zero, though X in it is still a mismatch.
        probe: The signal is inside the design, not a port.
        where: The place in words, for a mismatch report: ``"tile (1, 0), port east"``.
        fields: ``(name, width)`` from the lowest bit up, to decode a value in that report.
    """

    name: str
    width: int = 1
    valid: str | None = None
    probe: bool = False
    where: str = ""
    fields: tuple[tuple[str, int], ...] = ()


class Frame:
    """``frame[name]`` is a wire's unsigned value. One that does not fit is an ``InputError``.

    Each wire starts on a 64-bit boundary of ``words``, lowest word first and in the order given,
    so compiled code can fill a frame without going through Python integers.
    """

    def __init__(self, wires: Iterable[Wire]) -> None:
        self.wires = tuple(wires)
        self.spans: dict[str, slice] = {}
        end = 0
        for wire in self.wires:
            if wire.name in self.spans:
                raise ValueError(f"wire {wire.name} is listed twice")
            start, end = end, end + (wire.width + 63) // 64
            self.spans[wire.name] = slice(start, end)
        self.words = np.zeros(end, np.uint64)
        whole = self.words.view(np.uint8).data
        self._places = {
            wire.name: (whole[8 * span.start : 8 * span.stop], wire.width)
            for wire, span in zip(self.wires, self.spans.values(), strict=True)
        }

    def __getitem__(self, name: str) -> int:
        return int.from_bytes(self._places[name][0], "little")

    def __setitem__(self, name: str, value: int) -> None:
        (place, width), value = self._places[name], int(value)
        if value >> width:
            raise misfit(name, value, width)
        place[:] = value.to_bytes(len(place), "little")


def misfit(name: str, value: int, width: int) -> InputError:
    advice = f"; write a negative number as its two's complement, n % 2**{width}" * (value < 0)
    return InputError(f"{value:#x} does not fit the wire {name}, which has {width} bits{advice}")


def require_below(name: str, value: int, limit: int) -> int:
    """The compiled twins check no bounds, and a directed test may ask for anything."""
    if value >= limit:
        raise InputError(f"{name} is {value}, and this design has only {limit}")
    return value
