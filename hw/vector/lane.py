"""One lane of the vector unit's ALU."""

from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import enum, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.numbers import negated_if, product, saturated, shifted, to_fp32
from kvloom.hw.fp.pipeline import Pipeline
from kvloom.hw.vector.ports import INSTRUCTION
from kvloom.spec.fp import FP32
from kvloom.spec.lines import BAND_BITS, LARGE, LEAST_POWER, PIECE_BITS, ROOT, line_table
from kvloom.spec.vector import GUARD_BITS, LANE_LATENCY, Function

_FRACTION = FP32.fraction_bits


def exponent_of(number: Value) -> Value:
    return number[_FRACTION:-1]


def digits_of(number: Value) -> Value:
    """With the hidden bit. They mean nothing if the exponent is zero."""
    return Cat(number[:_FRACTION], Const(1))


class VectorLane(wiring.Component):
    """Every function is a multiplication and an addition, in FP32 and cut towards zero.

    SiLU and the reciprocal square root take a slope and an intercept from a table. It never stalls.

    Ports:
        operation: It holds still while any operands are in the lane.
        y: The result, `LANE_LATENCY` cycles after `a` and `b`.
    """

    operation: enum.EnumView
    a: Signal
    b: Signal
    y: Signal

    def __init__(self) -> None:
        operands = dict.fromkeys("ab", In(FP32.width))
        operation = In(INSTRUCTION["function"].shape)
        super().__init__({"operation": operation, **operands, "y": Out(FP32.width)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe = Pipeline(m)
        uses_b = Value.cast(self.operation).matches(Function.MULTIPLY, Function.ADD)
        spoilt = pipe.wire("spoilt", exponent_of(self.a).all() | uses_b & exponent_of(self.b).all())
        a, halvings = self._bring_into_range(pipe)
        b, c = self._coefficients(pipe, uses_b)
        total, exponent = _add(pipe, _multiply(pipe, a, b), c)
        lowest = pipe.wire("lowest", pipe.now(exponent) - pipe.now(halvings))
        pipe.cut()
        lowest = pipe.wire("lowest_bit", pipe.now(lowest) - (_FRACTION + GUARD_BITS))
        m.d.comb += self.y.eq(to_fp32(pipe, pipe.now(total), lowest, spoilt))
        assert pipe.stage == LANE_LATENCY
        return m

    def _bring_into_range(self, pipe: Pipeline) -> tuple[Signal, Signal]:
        """A root's argument is brought into [1, 4), and the result is then halved so often."""
        roots, field = self.operation == Function.RSQRT, exponent_of(self.a)
        in_range = Cat(self.a[:_FRACTION], Mux(field[0], FP32.bias, FP32.bias + 1))
        halvings = Mux(roots, (field - FP32.bias).shift_right(1), 0)
        return pipe.wire("argument", Mux(roots, in_range, self.a)), pipe.wire("halvings", halvings)

    def _coefficients(self, pipe: Pipeline, uses_b: Value) -> tuple[Signal, Signal]:
        """What ``a`` is multiplied by, and what is added, four cuts later."""
        m, field, b = pipe.m, exponent_of(self.a), pipe.wire("other", self.b)
        above = field - (FP32.bias + LEAST_POWER - 1)
        band = Mux(above < 0, 0, Mux(above > LARGE, LARGE, above))[:BAND_BITS]
        for_root = Cat(Const(ROOT, BAND_BITS), ~field[0])
        curve = Mux(self.operation == Function.RSQRT, for_root, Cat(band, self.a[-1]))
        row = pipe.wire("row", Cat(self.a[_FRACTION - PIECE_BITS : _FRACTION], curve))
        pipe.cut()
        rows = [slope | intercept << FP32.width for slope, intercept in line_table()]
        m.submodules.lines = lines = Memory(shape=2 * FP32.width, depth=len(rows), init=rows)
        read = lines.read_port()
        m.d.comb += read.addr.eq(pipe.now(row))
        pipe.cut()
        line = pipe.wire("line", read.data)
        pipe.cut()
        slope, intercept = (pipe.now(line).word_select(n, FP32.width) for n in range(2))
        adds = self.operation == Function.ADD
        factor = pipe.wire("factor", Mux(uses_b, Mux(adds, FP32.one, pipe.now(b)), slope))
        addend = pipe.wire("addend", Mux(uses_b, Mux(adds, pipe.now(b), 0), intercept))
        pipe.cut()
        return factor, addend


class _Product(NamedTuple):
    negative: Signal
    exponent: Signal
    digits: Signal
    is_zero: Signal


def _multiply(pipe: Pipeline, a: Signal, b: Signal) -> _Product:
    """Ends a stage before the digits are in a register; the exponent already is."""
    a, b = pipe.now(a), pipe.now(b)
    negative = pipe.wire("product_negative", a[-1] ^ b[-1])
    exponent = pipe.wire("product_exponent", exponent_of(a) + exponent_of(b) - FP32.bias)
    is_zero = pipe.wire("no_product", (exponent_of(a) == 0) | (exponent_of(b) == 0))
    digits = product(pipe, "product", digits_of(a), digits_of(b))[_FRACTION - GUARD_BITS :]
    return _Product(negative, exponent, pipe.wire("product_digits", digits), is_zero)


def _add(pipe: Pipeline, p: _Product, c: Signal) -> tuple[Signal, Signal]:
    """The signed sum, four cuts later, and the larger exponent. A side that is zero has none."""
    lead = pipe.wire("lead", pipe.now(p.exponent) - exponent_of(pipe.now(c)))
    no_addend = pipe.wire("no_addend", exponent_of(pipe.now(c)) == 0)
    pipe.cut()
    addend, trails, no_product = pipe.now(c), pipe.now(lead)[-1], pipe.now(p.is_zero)
    leads = pipe.wire("product_leads", pipe.now(no_addend) | ~no_product & ~trails)
    digits = Mux(pipe.now(no_addend), 0, digits_of(addend).shift_left(GUARD_BITS))
    sides = (
        Cat(Mux(no_product, 0, pipe.now(p.digits)), pipe.now(p.negative)),
        Cat(digits, Const(0), addend[-1]),
    )
    larger = pipe.wire("larger", Mux(leads, sides[0], sides[1]))
    smaller = pipe.wire("smaller", Mux(leads, sides[1], sides[0]))
    apart = pipe.wire("apart", negated_if(trails, pipe.now(lead).as_unsigned())[:-1])
    exponent = pipe.wire("exponent", Mux(leads, pipe.now(p.exponent), exponent_of(addend)))
    pipe.cut()
    steps = pipe.wire("steps", saturated(pipe.now(apart), 5))
    coarse = pipe.wire("coarse", shifted(pipe.now(smaller)[:-1], steps[2:], 4))
    upper = pipe.wire("upper", negated_if(pipe.now(larger)[-1], pipe.now(larger)[:-1]))
    pipe.cut()
    fine = shifted(pipe.now(coarse), pipe.now(steps)[:2], 1)
    lower = pipe.wire("lower", negated_if(pipe.now(smaller)[-1], fine))
    pipe.cut()
    return pipe.wire("total", pipe.now(upper) + pipe.now(lower)), exponent
