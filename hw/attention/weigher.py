"""From ``q · k`` to a token's weight."""

from amaranth import Const, Module, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from kvloom.hw.attention.dot import dot_signature
from kvloom.hw.attention.numbers import product
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.layouts import fill
from kvloom.hw.logic import choose
from kvloom.spec.attention import WEIGH_LATENCY, AttentionParams
from kvloom.spec.fixed_point import (
    FACTOR_BITS,
    POINT_BITS,
    SCORE_BITS,
    TABLE_BITS,
    WEIGHT_BITS,
    exp2_table,
)

WEIGHT = data.StructLayout({"digits": WEIGHT_BITS, "exponent": signed(SCORE_BITS), "spoilt": 1})


def weight_signature(params: AttentionParams) -> wiring.Signature:
    return strobe(pass_=ceil_log2(params.passes), weight=WEIGHT)


class Weigher(wiring.Component):
    """A token weighs `2**score`, where the score is `q · k` times `factor`, in fixed point.

    The score's whole part is the weight's exponent, so no maximum is taken off here: the sums
    follow their largest term. The digits lie on a straight line between two entries of a table.
    """

    factor: Signal
    dot: Strobe
    weighed: Strobe

    def __init__(self, params: AttentionParams) -> None:
        self.params = params
        super().__init__(
            {
                "factor": In(FACTOR_BITS),
                "dot": In(dot_signature(params)),
                "weighed": Out(weight_signature(params)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, given = Module(), self.params, self.dot.payload
        pipe = Pipeline(m, spare_luts=True)
        pass_, spoilt = pipe.wire("pass_", given.pass_), pipe.wire("spoilt", given.spoilt)
        dot = pipe.wire("dot", given.dot.as_signed())
        pipe.cut()
        score = product(pipe, "score", pipe.now(dot), self.factor)[p.factor_shift :]
        offset_bits = POINT_BITS - TABLE_BITS
        offset = pipe.wire("offset", score[:offset_bits])
        entry = pipe.wire("entry", score[offset_bits:POINT_BITS])
        exponent = pipe.wire("exponent", score[POINT_BITS:].as_signed())
        pipe.cut()

        starts, rises = ([Const(n) for n in column] for column in zip(*exp2_table(), strict=True))
        start = pipe.wire("start", choose(pipe.now(entry), starts))
        rise = pipe.wire("rise", choose(pipe.now(entry), rises))
        pipe.cut()
        risen = pipe.wire("risen", (pipe.now(rise) * pipe.now(offset))[offset_bits:])
        pipe.cut()
        digits = pipe.wire("digits", (pipe.now(start) + pipe.now(risen))[:WEIGHT_BITS])
        pipe.cut()

        assert pipe.stage == WEIGH_LATENCY
        weight = {"digits": digits, "exponent": exponent, "spoilt": spoilt}
        m.d.comb += [
            self.weighed.valid.eq(delayed(m, self.dot.valid, pipe.stage, name="valid", reset=True)),
            self.weighed.payload.pass_.eq(pipe.now(pass_)),
            *fill(self.weighed.payload.weight, **{k: pipe.now(v) for k, v in weight.items()}),
        ]
        return m
