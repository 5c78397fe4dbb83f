"""How two traces line up in time: their clocks, first cycles, common unit and window."""

import math
from dataclasses import dataclass
from fractions import Fraction

from kvloom.sim.trace.cursor import LATEST, Cursor
from kvloom.sim.trace.pairing import Pairing, find
from kvloom.sim.trace.read import Trace
from kvloom.sim.trace.signals import Signal
from kvloom.spec.diff import DiffParams, parse_moment
from kvloom.spec.errors import InputError


@dataclass(frozen=True)
class Side:
    trace: Trace
    clock: Signal | None
    first_cycle: int
    start_s: Fraction

    def cursor(self) -> Cursor:
        return self.trace.cursor(self.clock.pieces[0].slot if self.clock else -1, self.first_cycle)


@dataclass(frozen=True)
class Timing:
    """The window's bounds are inclusive, and its times are in ticks of ``tick_s``.

    Unless ``clocked``, A's clock (if it has one) only numbers the cycles.
    """

    a: Side
    b: Side
    clocked: bool
    offset: int
    tick_s: Fraction
    first_time: int = -LATEST
    last_time: int = LATEST
    first_cycle: int = -LATEST
    last_cycle: int = LATEST

    def settings(self) -> dict[str, int]:
        """The fields of a walk's state."""
        names = ("clocked", "offset", "first_time", "last_time", "first_cycle", "last_cycle")
        settings = {name: int(getattr(self, name)) for name in names}
        for name, side in (("a", self.a), ("b", self.b)):
            scale = int(side.trace.tick_s / self.tick_s)
            zero = side.trace.header.time_zero * scale
            if max(scale, abs(zero)) > LATEST:
                raise InputError(f"{side.trace.path}: the two time scales are too far apart")
            settings |= {f"scale_{name}": scale, f"zero_{name}": zero}
        return settings


def line_up(a: Trace, b: Trace, pairing: Pairing, params: DiffParams) -> Timing:
    clocked = params.clock is not None or params.offset != 0
    clock_a, clock_b = _clocks(a, b, pairing, params.clock)
    if clocked and not (clock_a and clock_b):
        raise InputError("--offset counts cycles, so it needs --clock SIGNAL")
    start_a, start_b = (trace.seconds(trace.cursor().head["time"][0]) for trace in (a, b))
    first_a, first_b = _stamped_cycle(a, clock_a), _stamped_cycle(b, clock_b)
    if start_a == start_b:  # A format converter drops the comment.
        first_a, first_b = (
            (first_b if first_a is None else first_a),
            (first_a if first_b is None else first_b),
        )
    sides = Side(a, clock_a, first_a or 0, start_a), Side(b, clock_b, first_b or 0, start_b)
    tick_s = a.tick_s if clocked else _common_unit(a.tick_s, b.tick_s)
    window = _window(params, sides[0], b, tick_s)
    return Timing(*sides, clocked, params.offset, tick_s, **window)


def _common_unit(a: Fraction, b: Fraction) -> Fraction:
    return Fraction(math.gcd(a.numerator, b.numerator), math.lcm(a.denominator, b.denominator))


def _clocks(
    a: Trace, b: Trace, pairing: Pairing, name: str | None
) -> tuple[Signal | None, Signal | None]:
    """The user's clock, by its name in either trace; or else the one in a trace's comment."""
    chosen = name if name is not None else a.header.clock or b.header.clock
    if chosen is None:
        return None, None
    try:
        try:
            clock_a = _clock(a, chosen, pairing.roots[0])
        except InputError:
            backwards = {other: own for own, other in pairing.partners.items()}
            in_b = [own for other, own in backwards.items() if f".{other}".endswith(f".{chosen}")]
            if len(in_b) != 1:
                raise
            clock_a = _clock(a, in_b[0], "")
        return clock_a, _clock(b, pairing.partners.get(clock_a.name, chosen), pairing.roots[1])
    except InputError:
        if name is not None:
            raise
        return None, None


def _clock(trace: Trace, name: str, root: str) -> Signal:
    signals = {signal.name: signal for signal in trace.signals}
    if name not in signals and root + name in signals:
        name = root + name
    clock, *others = (signals[full] for full in find(name, signals, f"--clock: {trace.path}"))
    for other in others:
        if other.pieces[0].slot != clock.pieces[0].slot:
            raise InputError(
                f"--clock: {trace.path} has both {clock.name} and {other.name}; give the full name"
            )
    if clock.width != 1 or not clock.sized:
        raise InputError(f"--clock: {clock.name} in {trace.path} is not a single bit")
    return clock


def _stamped_cycle(trace: Trace, clock: Signal | None) -> int | None:
    stamped = clock is not None and f".{clock.name}".endswith(f".{trace.header.clock}")
    return trace.header.first_cycle if stamped else None


def _window(params: DiffParams, a: Side, b: Trace, tick_s: Fraction) -> dict[str, int]:
    bounds = {}
    for bound, flag, text, to_whole in (
        ("first", "--from", params.start, math.ceil),
        ("last", "--to", params.end, math.floor),
    ):
        if text is None:
            continue
        amount, unit = parse_moment(text)
        if unit == "cycles" and a.clock is None:
            raise InputError(f"{flag} {text} counts cycles, so it needs --clock SIGNAL")
        if not unit and amount and a.trace.tick_s != b.tick_s:
            raise InputError(f"{flag} {text}: the time scales differ, so add a unit ({text}ns)")
        if unit == "cycles":
            bounds[f"{bound}_cycle"] = min(int(amount), LATEST)
        else:
            seconds = amount if unit else amount * a.trace.tick_s
            bounds[f"{bound}_time"] = min(to_whole(seconds / tick_s), LATEST)
    for unit in ("time", "cycle"):
        if bounds.get(f"first_{unit}", 0) > bounds.get(f"last_{unit}", LATEST):
            raise InputError(f"nothing lies between --from {params.start} and --to {params.end}")
    return bounds
