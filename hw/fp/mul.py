"""Multiplication."""

from amaranth import Signal
from amaranth.lib.wiring import In

from kvloom.hw.fp.number import ROUNDING_BITS, Number, normalise, rounded, unpack
from kvloom.hw.fp.pipeline import Pipeline
from kvloom.hw.fp.unit import Unit
from kvloom.spec.fp import MUL_LATENCY, Format


class Multiplier(Unit):
    """``y = a × b``, rounded once to nearest even in the result's format.

    A product of FP16 operands is always exact in FP32; one of BF16 operands is unless it leaves
    FP32's normal range.

    Ports:
        in_valid: ``a`` and ``b`` hold operands. One pair is taken every cycle.
        out_valid: ``y`` holds the product of the pair offered three cycles ago.
    """

    operation = "mul"
    latency = MUL_LATENCY
    b: Signal

    def __init__(self, fmt: Format, result: Format | None = None) -> None:
        super().__init__(fmt, result or fmt, b=In(fmt.width))

    def datapath(self, pipe: Pipeline) -> dict[str, Signal]:
        a, b = unpack(pipe, "a", self.format, self.a), unpack(pipe, "b", self.format, self.b)
        width = self.result.precision + ROUNDING_BITS
        product = multiply(pipe, a, b, self.format, self.result, width)
        return {"y": rounded(pipe, self.result, product)}


def multiply(
    pipe: Pipeline, a: Number, b: Number, fmt: Format, result: Format, width: int
) -> Number:
    """The product to ``width`` bits, with ``result``'s bias. Cuts the pipeline twice."""
    rebias = result.bias - 2 * fmt.bias + 1
    sign = pipe.wire("product_sign", a.sign ^ b.sign)
    special = pipe.wire("product_special", a.special | b.special)
    nan = pipe.wire("product_nan", a.nan | b.nan | (a.special & b.zero) | (b.special & a.zero))
    scale = pipe.wire("product_scale", a.scale + b.scale + rebias)
    product = pipe.wire("product", a.significand * b.significand)
    pipe.cut()
    exponent, significand = normalise(
        pipe,
        "product",
        pipe.now(product),
        pipe.now(scale),
        lowest_scale=2 + rebias,
        width=width,
        late_steps=2,
    )
    return Number(sign, exponent, significand, special, nan)
