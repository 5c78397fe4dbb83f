"""From fixed point back to floating point: a root's sums over the sum of their weights."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.levels import LEVEL
from kvloom.hw.attention.numbers import leading_digits, product, saturated
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.logic import named
from kvloom.spec.attention import DIVIDE_LATENCY, ROOT_BITS
from kvloom.spec.fp import FP32


class Divider(wiring.Component):
    """Gives an FP32 quotient a cycle, cut towards zero.

    Ports:
        number: `digits × 16**level`. A `divisor` is positive, and is inverted a bit a cycle, so
            the next number must wait `INVERT_LATENCY` cycles.
        spoilt: Makes the quotients NaN. Hold it still.
        quotient: `DIVIDE_LATENCY` cycles after each number that is no divisor.
    """

    number: Strobe
    spoilt: Signal
    quotient: Strobe

    def __init__(self) -> None:
        super().__init__(
            {
                "number": In(strobe(digits=signed(ROOT_BITS), level=LEVEL, divisor=1)),
                "spoilt": In(1),
                "quotient": Out(strobe(bits=FP32.width)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, given = Module(), self.number.payload
        pipe = Pipeline(m)
        signed_digits = given.digits.as_signed()
        negative = pipe.wire("negative", signed_digits[-1])
        level = pipe.wire("level", given.level.as_signed())
        size = (signed_digits ^ negative.replicate(ROOT_BITS)) + negative
        digits, zeros = leading_digits(pipe, pipe.wire("size", size[:ROOT_BITS]))
        exponent = pipe.now(level).shift_left(2) - zeros
        exponent, nonzero = pipe.wire("exponent", exponent), pipe.wire("nonzero", digits[-1])

        loads = delayed(m, self.number.valid & given.divisor, pipe.stage, name="loads", reset=True)
        divisor_exponent = Signal.like(exponent, name="divisor_exponent", reset_less=True)
        with m.If(loads):
            m.d.sync += divisor_exponent.eq(exponent)
        ratio = product(pipe, "ratio", digits, self._invert(m, digits, loads))
        ratio = pipe.wire("ratio_top", ratio[-FP32.precision - 1 :])
        apart = pipe.wire("apart", pipe.now(exponent) - divisor_exponent)
        pipe.cut()

        top = pipe.now(ratio)
        significand = pipe.wire("significand", Mux(top[-1], top[1:], top[:-1]))
        biased = pipe.wire("biased", pipe.now(apart) + (FP32.bias - 1) + top[-1])
        pipe.cut()
        bits = self._encode(pipe, negative, nonzero, pipe.now(biased), significand)

        assert pipe.stage == DIVIDE_LATENCY
        divides = self.number.valid & ~given.divisor
        m.d.comb += [
            self.quotient.valid.eq(delayed(m, divides, pipe.stage, name="divides", reset=True)),
            self.quotient.payload.bits.eq(pipe.now(bits)),
        ]
        return m

    def _encode(
        self, pipe: Pipeline, negative: Signal, nonzero: Signal, biased: Value, significand: Signal
    ) -> Signal:
        """Over two stages. A subnormal's digits move down by as much as its exponent lacks."""
        field, beyond = biased[: FP32.exponent_bits], biased[FP32.exponent_bits :]
        subnormal = pipe.wire("subnormal", beyond[-1] | (biased == 0))
        infinite = pipe.wire("infinite", ~beyond[-1] & (beyond.any() | field.all()))
        lack = pipe.wire("lack", Mux(subnormal, saturated((1 - biased)[:-1], 5), 0))
        field = pipe.wire("field", Mux(subnormal, 0, field))
        pipe.cut()
        fraction = (pipe.now(significand) >> pipe.now(lack))[: FP32.fraction_bits]
        size = Mux(pipe.now(infinite), FP32.infinity, Cat(fraction, pipe.now(field)))
        bits = Mux(pipe.now(nonzero), Cat(size, pipe.now(negative)), 0)
        bits = pipe.wire("bits", Mux(self.spoilt, FP32.nan, bits))
        pipe.cut()
        return bits

    def _invert(self, m: Module, digits: Value, loads: Value) -> Signal:
        """`(2**47 - 1) // digits`, by long division."""
        divisor, remainder, inverse = (
            Signal(FP32.precision, name=name, reset_less=True)
            for name in ("divisor", "remainder", "inverse")
        )
        steps_left = Signal(range(FP32.precision + 1))
        doubled = named(m, "doubled", Cat(Const(1), remainder))
        less = named(m, "less", doubled - divisor)
        with m.If(loads):
            m.d.sync += [divisor.eq(digits), steps_left.eq(FP32.precision)]
            m.d.sync += remainder.eq((1 << FP32.fraction_bits) - 1)
        with m.Elif(steps_left != 0):
            m.d.sync += [steps_left.eq(steps_left - 1), inverse.eq(Cat(~less[-1], inverse))]
            m.d.sync += remainder.eq(Mux(less[-1], doubled, less))
        return inverse
