"""Quantising a new token's K and V."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.numbers import decode, larger, normalised, rounded, saturated, tree
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.logic import named
from kvloom.spec.elements import ELEMENTS, SCALE
from kvloom.spec.fp import FP32, Format
from kvloom.spec.kv import OPERAND_BITS
from kvloom.spec.quantiser import (
    GROUP_PIECES,
    LARGEST_INTEGER,
    OPERAND_FIELDS,
    PIECE_ELEMENTS,
    QuantiserParams,
    quantiser_latency,
    stored_fields,
)

_ENTRY = data.StructLayout(
    {"inverse": FP32.precision, "inverse_low": 1, "scale": SCALE.precision + 2, "scale_high": 1}
)
"""For a group whose largest size has these digits: its scale and the inverse, each with the leading
one at the top, and whether that one stands a place lower, or higher, than usual."""
_RING_PIECES = 4 * GROUP_PIECES


class Quantiser(wiring.Component):
    """Takes four operands a cycle, and never stalls.

    `fp8` rounds each to nearest even, and holds it at ±448. `q8_0` works on groups of 32, as
    llama.cpp does in FP32: the scale is the largest size over 127, and an element is its operand
    times the scale's inverse, with halves rounded away from zero. A group with an infinity or a
    NaN has a scale of NaN, and zeros.

    Ports:
        given: Lowest element first. With scales, every eight pieces from reset are a group.
        stored: Four cycles later. With scales, a group's eight pieces come in a row, from eleven
            cycles after its last was given.
    """

    given: Strobe
    stored: Strobe

    def __init__(self, params: QuantiserParams) -> None:
        self.operand, self.element = ELEMENTS[params.number_format], ELEMENTS[params.kv_format]
        given, stored = (strobe(**dict(f)) for f in (OPERAND_FIELDS, stored_fields(self.element)))
        super().__init__({"given": In(given), "stored": Out(stored)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe = Pipeline(m)
        valid = self._to_integers(pipe) if self.element.scaled else self._to_floats(pipe)
        assert pipe.stage == quantiser_latency(self.element)
        m.d.comb += self.stored.valid.eq(valid)
        return m

    def _operands(self, piece: Value) -> list[Value]:
        return [piece.word_select(n, OPERAND_BITS) for n in range(PIECE_ELEMENTS)]

    def _to_floats(self, pipe: Pipeline) -> Value:
        element, fmt = self.element, Format(*self.element[:2])
        bits = self._operands(self.given.payload.operands)
        numbers = [decode(pipe, f"x{n}", self.operand, each) for n, each in enumerate(bits)]
        nans = [
            pipe.wire(f"x{n}_nan", x.special & x.digits[:-1].any()) for n, x in enumerate(numbers)
        ]
        rebias = element.bias - self.operand.bias
        sizes = rounded(pipe, fmt, [(x.exponent + rebias, x.digits) for x in numbers])
        nan = (1 << element.bits - 1) - 1
        held = (Mux(pipe.now(size) >= nan, nan - 1, pipe.now(size)) for size in sizes)
        results = [
            pipe.wire(
                f"y{n}",
                Cat(Mux(pipe.now(bad), nan, size)[: element.bits - 1], pipe.now(x.negative)),
            )
            for n, (x, bad, size) in enumerate(zip(numbers, nans, held, strict=True))
        ]
        pipe.cut()
        pipe.m.d.comb += self.stored.payload.elements.eq(Cat(map(pipe.now, results)))
        return delayed(pipe.m, self.given.valid, pipe.stage, name="valid", reset=True)

    def _to_integers(self, pipe: Pipeline) -> Value:
        """The stages are counted from a group's last piece, and then from each piece's replay."""
        m, piece = pipe.m, self.given.payload.operands
        m.submodules.pieces = ring = Memory(shape=len(piece), depth=_RING_PIECES, init=[])
        write, read = ring.write_port(), ring.read_port(domain="comb")
        filled, replayed = Signal(range(_RING_PIECES), name="filled"), Signal(range(_RING_PIECES))
        m.d.comb += [write.en.eq(self.given.valid), write.addr.eq(filled), write.data.eq(piece)]
        m.d.sync += filled.eq(filled + self.given.valid)
        place = filled[: (GROUP_PIECES - 1).bit_length()]
        ends = named(m, "group_ends", self.given.valid & place.all())

        size = self._largest(pipe, pipe.wire("starts", place == 0))
        largest = normalised(pipe, "largest", self.operand, Cat(size, Const(0, 1)))
        entry = self._look_up(m, pipe.now(largest.digits)[:-1])
        replays = Signal()
        m.d.comb += read.addr.eq(replayed)
        m.d.sync += replayed.eq(replayed + replays)
        begins = delayed(m, ends, pipe.stage - 1, name="ends", reset=True)
        m.d.sync += replays.eq(begins | replays & ~replayed[: len(place)].all())
        replayed_at = pipe.stage
        again = [pipe.wire(f"operand{n}", x) for n, x in enumerate(self._operands(read.data))]
        pipe.cut()

        # What the group shares is held still while its pieces go by.
        loads = delayed(m, begins, 2, name="loads", reset=True)
        group = {"exponent": largest.exponent, "special": largest.special}
        shared = {name: pipe.now(wire) for name, wire in group.items()}
        shared |= {name: entry[name] for name, _ in _ENTRY}
        held = {name: Signal.like(v, name=f"group_{name}") for name, v in shared.items()}
        with m.If(loads):
            m.d.sync += [held[name].eq(value) for name, value in shared.items()]
        self._scale_pieces(pipe, again, held)
        return delayed(m, replays, pipe.stage - replayed_at, name="valid", reset=True)

    def _largest(self, pipe: Pipeline, starts: Signal) -> Signal:
        """The largest size in the group so far. Sizes order as their bit patterns do."""
        m, operands = pipe.m, self._operands(self.given.payload.operands)
        here = tree(
            pipe, "size", [pipe.wire(f"x{n}_size", x[:-1]) for n, x in enumerate(operands)], larger
        )
        here, starts = pipe.now(here), pipe.now(starts)
        so_far = Signal.like(here, name="largest_so_far", reset_less=True)
        with m.If(delayed(m, self.given.valid, pipe.stage, name="given", reset=True)):
            m.d.sync += so_far.eq(Mux(starts, here, larger(so_far, here)))
        pipe.cut()
        return so_far

    def _look_up(self, m: Module, fraction: Value) -> data.View:
        rows = [_ENTRY.const({**_entry(n, len(fraction))}) for n in range(1 << len(fraction))]
        m.submodules.table = table = Memory(shape=_ENTRY, depth=len(rows), init=rows)
        read = table.read_port()
        m.d.comb += read.addr.eq(fraction)
        return read.data

    def _scale_pieces(self, pipe: Pipeline, again: list[Signal], group: dict[str, Signal]) -> None:
        operand, digits = self.operand, self.operand.precision
        lanes = pipe.side_by_side(enumerate(again))
        numbers = [normalised(pipe, f"x{n}", operand, pipe.now(x)) for n, x in lanes]
        special, start = pipe.wire("special", group["special"]), pipe.stage
        nothing = pipe.wire("nothing", group["exponent"] == 0)

        results = []
        for n, x in pipe.side_by_side(enumerate(numbers)):
            exact = pipe.wire(f"x{n}_product", pipe.now(x.digits) * group["inverse"])
            below = pipe.wire(f"x{n}_below", (group["exponent"] - x.exponent)[:-1])
            low = pipe.wire(f"x{n}_low", group["inverse_low"])
            pipe.cut()
            # Round to FP32, which decides the halves; then keep one bit after the point.
            half = Mux(pipe.now(exact)[-1], 1 << digits - 1, 1 << digits - 2)
            top = pipe.wire(f"x{n}_top", (pipe.now(exact) + half)[digits + 15 :])
            shift = pipe.wire(f"x{n}_shift", saturated(pipe.now(below) + pipe.now(low), 4))
            pipe.cut()
            twice = Mux(pipe.now(special), 0, pipe.now(top) >> pipe.now(shift))
            twice = pipe.wire(f"x{n}_twice", twice[: self.element.bits])
            pipe.cut()
            size = (pipe.now(twice) + 1)[1:]
            results.append(pipe.wire(f"y{n}", Mux(pipe.now(x.negative), -size, size)[: len(size)]))

        pipe.stage = start
        rebias = SCALE.bias - operand.bias - operand.fraction_bits - self.element.precision
        exponent = group["exponent"] + group["scale_high"] + rebias
        (size,) = rounded(pipe, SCALE, [(exponent, group["scale"])])
        finite = Mux(pipe.now(size) > SCALE.infinity, SCALE.infinity, pipe.now(size))
        scale = Mux(pipe.now(special), SCALE.nan, Mux(pipe.now(nothing), 0, finite))
        scale = pipe.wire("scale", scale)
        pipe.cut()
        pipe.m.d.comb += [
            self.stored.payload.elements.eq(Cat(map(pipe.now, results))),
            self.stored.payload.scale.eq(pipe.now(scale)),
        ]


def _entry(fraction: int, bits: int) -> dict[str, int]:
    """Both divisions round to nearest. Neither can tie, as 127 is odd and a scale has 24 bits."""

    def divide(a: int, b: int) -> int:
        return (2 * a + b) // (2 * b)

    size = 1 << bits | fraction
    high = int(size << 6 >= LARGEST_INTEGER << bits)
    scale = divide(size << FP32.fraction_bits + 7 - high, LARGEST_INTEGER << bits)
    inverse = divide(1 << 2 * FP32.fraction_bits + 1, scale)
    exact = inverse >> FP32.precision
    lost = FP32.precision - _ENTRY["scale"].width
    return {
        "inverse": inverse >> exact,
        "inverse_low": high - exact,
        "scale": scale >> lost | (scale & (1 << lost) - 1 != 0),
        "scale_high": high,
    }
