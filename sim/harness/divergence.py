"""Where the RTL first left its twin, in a form that people can read."""

from dataclasses import dataclass

from kvloom.sim.frame import Frame, Wire
from kvloom.sim.harness.packing import Rows
from kvloom.sim.trace.write import PERIOD_NS


@dataclass(frozen=True)
class FieldValues:
    name: str
    golden: str
    rtl: str


@dataclass(frozen=True)
class Divergence:
    """Values are hexadecimal, with ``x`` for a digit that has an unknown bit.

    ``others`` are the other signals that differ in the same cycle.
    """

    cycle: int
    time_s: float
    signal: str
    where: str
    golden: str
    rtl: str
    fields: tuple[FieldValues, ...]
    others: tuple[str, ...]

    def __str__(self) -> str:
        place = f" ({self.where})" if self.where else ""
        said = f"cycle {self.cycle}: {self.signal}{place} is {self.golden} in the twin"
        fields = [f"{f.name} {f.golden} and {f.rtl}" for f in self.fields if f.golden != f.rtl]
        return "; ".join([f"{said} and {self.rtl} in the RTL", *fields])


def describe(frame: Frame, cycle: int, golden: Rows, rtl: Rows, unknown: Rows) -> Divergence:
    """Explain one cycle's rows, which differ somewhere."""
    differing = (golden ^ rtl) | unknown
    wire, *others = (wire for wire in frame.wires if differing[frame.spans[wire.name]].any())
    expected, found, doubt = (
        int.from_bytes(row[frame.spans[wire.name]].tobytes(), "little")
        for row in (golden, rtl, unknown)
    )
    return Divergence(
        cycle=cycle,
        time_s=cycle * PERIOD_NS / 1e9,
        signal=wire.name,
        where=wire.where,
        golden=_hexadecimal(expected, 0, wire.width),
        rtl=_hexadecimal(found, doubt, wire.width),
        fields=_decode(wire, expected, found, doubt),
        others=tuple(other.name for other in others),
    )


def _decode(wire: Wire, golden: int, rtl: int, unknown: int) -> tuple[FieldValues, ...]:
    fields = []
    for name, width in wire.fields:
        mask = (1 << width) - 1
        expected = _hexadecimal(golden & mask, 0, width)
        fields.append(FieldValues(name, expected, _hexadecimal(rtl & mask, unknown & mask, width)))
        golden, rtl, unknown = golden >> width, rtl >> width, unknown >> width
    return tuple(fields)


def _hexadecimal(value: int, unknown: int, width: int) -> str:
    digits = f"{value:0{(width + 3) // 4}x}"
    doubts = f"{unknown:0{len(digits)}x}"
    return "0x" + "".join(
        d if doubt == "0" else "x" for d, doubt in zip(digits, doubts, strict=True)
    )
