"""Finding each seat's largest logit."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.attention.numbers import tree
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe
from kvloom.hw.layouts import fill, layout
from kvloom.hw.logic import choose, named
from kvloom.hw.vector.ports import results_signature
from kvloom.spec.fields import bits_for
from kvloom.spec.fp import FP32
from kvloom.spec.vector import PICKED, VectorShape
from kvloom.spec.weights import TOKEN_BITS


class Argmax(wiring.Component):
    """Keeps the first of the largest numbers since the word at place 0. NaN is above all.

    Ports:
        seat: Whose `logits` these are, and whose `best` is shown. It holds still for them.
    """

    seat: Signal
    logits: Strobe
    best: data.View

    def __init__(self, shape: VectorShape) -> None:
        self.shape = shape
        super().__init__(
            {
                "seat": In(bits_for(shape.seats)),
                "logits": In(results_signature(shape)),
                "best": Out(layout(PICKED)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, shape, given = Module(), self.shape, self.logits.payload
        pipe, lane_bits = Pipeline(m), exact_log2(shape.lanes)
        place = pipe.wire("place", given.place)
        fresh = pipe.wire("fresh", given.place == 0)
        entries = [
            pipe.wire(f"entry{n}", Cat(_rank(given.word[n]), Const(n, lane_bits)))
            for n in range(shape.lanes)
        ]
        entry = pipe.now(tree(pipe, "higher", entries, _higher))
        rank, token = entry[: FP32.width], Cat(entry[FP32.width :], pipe.now(place))
        valid, fresh = (
            delayed(m, self.logits.valid, pipe.stage, name="valid", reset=True),
            pipe.now(fresh),
        )

        bests = []
        for seat in range(shape.seats):
            best_rank = Signal(FP32.width, name=f"rank{seat}", reset_less=True)
            best_token = Signal(TOKEN_BITS, name=f"token{seat}", reset_less=True)
            wins = named(
                m, f"wins{seat}", valid & (self.seat == seat) & (fresh | (rank > best_rank))
            )
            with m.If(wins):
                m.d.sync += [best_rank.eq(rank), best_token.eq(token)]
            bests.append(Cat(best_rank[FP32.fraction_bits :].all(), best_token))
        best = named(m, "seat_best", choose(self.seat, bests))
        m.d.sync += fill(self.best, is_nan=best[0], token=best[1:])
        return m


def _rank(number: Value) -> Value:
    """Orders as the numbers do."""
    return Cat(number[:-1] ^ number[-1].replicate(FP32.width - 1), ~number[-1])


def _higher(a: Value, b: Value) -> Value:
    return Mux(b[: FP32.width] > a[: FP32.width], b, a)
