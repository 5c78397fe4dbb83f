"""Conversion between formats."""

from amaranth import Signal

from kvloom.hw.fp.number import ROUNDING_BITS, normalise, rounded, unpack
from kvloom.hw.fp.pipeline import Pipeline
from kvloom.hw.fp.unit import Unit
from kvloom.spec.fp import CONVERT_LATENCY, Format


class Converter(Unit):
    """``y`` is ``a`` in the result's format, rounded to nearest even.

    Ports:
        in_valid: ``a`` holds an operand. One is taken every cycle.
        out_valid: ``y`` holds the result for the operand offered two cycles ago.
    """

    operation = "convert"
    latency = CONVERT_LATENCY

    def __init__(self, fmt: Format, result: Format) -> None:
        super().__init__(fmt, result)

    def datapath(self, pipe: Pipeline) -> dict[str, Signal]:
        a = unpack(pipe, "a", self.format, self.a)
        rebias = self.result.bias - self.format.bias
        if rebias:
            exponent, significand = normalise(
                pipe,
                "rebiased",
                a.significand,
                a.scale + rebias,
                lowest_scale=1 + rebias,
                width=self.result.precision + ROUNDING_BITS,
                late_steps=2,
            )
            a = a._replace(exponent=exponent, significand=significand)
        else:
            pipe.cut()
        return {"y": rounded(pipe, self.result, a)}
