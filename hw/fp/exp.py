"""The exponential."""

from amaranth import Mux, Signal

from kvloom.hw.fp.curve import evaluate
from kvloom.hw.fp.number import ROUNDING_BITS, Number, normalise, rounded, unpack
from kvloom.hw.fp.pipeline import Pipeline
from kvloom.hw.fp.unit import Unit
from kvloom.spec.curves import Scaling, exp2_curve, exp_scaling
from kvloom.spec.fp import EXP_LATENCY, Format


class Exponential(Unit):
    """``y = e**a``, less than one unit in the last place from the true value.

    Zero gives exactly 1 and −∞ exactly 0, and no negative operand gives more than 1.

    Ports:
        in_valid: ``a`` holds an operand. One is taken every cycle.
        out_valid: ``y`` holds the result for the operand offered six cycles ago.
    """

    operation = "exp"
    latency = EXP_LATENCY

    def __init__(self, fmt: Format) -> None:
        super().__init__(fmt, fmt)

    def datapath(self, pipe: Pipeline) -> dict[str, Signal]:
        fmt = self.format
        curve = exp2_curve(fmt)
        a = unpack(pipe, "a", fmt, self.a)
        huge, power = to_fixed(pipe, fmt, a, exp_scaling(fmt))
        vanishes = pipe.wire("vanishes", huge & pipe.now(a.sign))
        special = pipe.wire("overflows", (huge & ~pipe.now(a.sign)) | pipe.now(a.nan))
        whole = pipe.wire("power_whole", power.shift_right(curve.bits))
        value = evaluate(pipe, curve, power[: curve.bits])

        exponent, significand = normalise(
            pipe,
            "exp",
            Mux(pipe.now(vanishes), 0, value),
            pipe.now(whole) + (fmt.bias + 1),
            lowest_scale=fmt.bias + 1 - (1 << len(whole) - 1),
            width=fmt.precision + ROUNDING_BITS,
            late_steps=3,
        )
        result = Number(pipe.wire("positive", False), exponent, significand, special, a.nan)
        return {"y": rounded(pipe, fmt, result)}


def to_fixed(pipe: Pipeline, fmt: Format, a: Number, scaling: Scaling) -> tuple[Signal, Signal]:
    """Whether ``a`` is out of range and, if not, its scaled value. Cuts the pipeline once."""
    top_scale = fmt.bias + scaling.range_bits - 1
    huge = pipe.wire("huge", a.exponent > top_scale)
    # The product is placed as if the operand had the largest exponent in range.
    surplus = fmt.precision + scaling.factor_bits - scaling.point_bits - scaling.range_bits
    product = pipe.wire("product", (a.significand * scaling.factor)[surplus:])
    gap = pipe.wire("gap", (top_scale - a.scale)[: fmt.exponent_bits])
    pipe.cut()
    size = pipe.wire("fixed_size", pipe.now(product) >> pipe.now(gap))
    return pipe.now(huge), pipe.wire("fixed", Mux(pipe.now(a.sign), -size, size))
