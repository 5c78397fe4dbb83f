"""One seat's multipliers for a matrix."""

import operator

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.attention.numbers import added, larger, saturated, shifted, to_fp32, tree
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.logic import choose
from kvloom.hw.matrix.ports import PLACE_WORD
from kvloom.hw.matrix.unpacker import column_bits, weights_signature
from kvloom.spec.fields import bits_for
from kvloom.spec.fp import FP32
from kvloom.spec.matrix import ACTIVATION_BITS, SHIFT_BITS, TERM_BITS, MatrixShape


class Lanes(wiring.Component):
    """Holds a vector of activations, and multiplies it by a word of weights in every cycle.

    A slice's products are added as integers. Its sum is then shifted down by as much as its two
    exponents lie below the largest in the matrix and in the vector, so a row needs one plain adder.

    Ports:
        activations: Flit `place` of the vector. Flit 0 begins a new one.
        column, weights, top: From the unpacker, and the task's top exponent.
        sums: A panel's rows in FP32, `lanes_latency` cycles after its last weights. They are NaN if
            an activation was.
    """

    activations: Strobe
    column: Signal
    weights: Strobe
    top: Signal
    sums: Strobe

    def __init__(self, shape: MatrixShape) -> None:
        self.shape, flit = shape, shape.flit_elements * ACTIVATION_BITS
        place = bits_for(shape.columns // shape.flit_elements)
        super().__init__(
            {
                "activations": In(strobe(place=place, exponent=FP32.exponent_bits, word=flit)),
                "column": In(column_bits(shape)),
                "weights": In(weights_signature(shape)),
                "top": In(PLACE_WORD["top"].width),
                "sums": Out(strobe(word=flit)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, shape, new, given = Module(), self.shape, self.activations.payload, self.weights.payload
        own_top = Signal(FP32.exponent_bits, reset_less=True)
        with m.If(self.activations.valid):
            m.d.sync += own_top.eq(Mux(new.place == 0, new.exponent, larger(own_top, new.exponent)))

        pipe = Pipeline(m, spare_luts=True)
        first, last = pipe.wire("first", given.first), pipe.wire("last", given.last)
        digits, exponents = self._look_up(m)
        terms = [
            self._term(pipe, n, digits, (own_top - exponents[n * shape.slice_elements])[:-1])
            for n in pipe.side_by_side(range(shape.slices))
        ]
        word_sum = pipe.now(tree(pipe, "terms", terms, operator.add))

        headroom = bits_for(shape.columns // shape.slice_elements)
        total = Signal(signed(TERM_BITS + headroom), reset_less=True)
        valid = delayed(m, self.weights.valid, pipe.stage, name="valid", reset=True)
        before = Mux(pipe.now(first), 0, total)
        with m.If(valid):
            m.d.sync += total.eq(added(word_sum, before))
        ends, summed_at = valid & pipe.now(last), pipe.stage
        pipe.cut()

        tops = delayed(m, self.top + own_top, 1, name="tops")
        exponent = pipe.wire("exponent", tops + shape.exponent_offset)
        bits = to_fp32(pipe, total, exponent, pipe.wire("spoilt", own_top.all()))
        self._gather(m, delayed(m, ends, pipe.stage - summed_at, name="row_ends", reset=True), bits)
        assert pipe.stage + 1 == shape.lanes_latency
        return m

    def _look_up(self, m: Module) -> tuple[list[Value], list[Value]]:
        """The activations that meet each of a word's weights, and the exponent of each."""
        shape, new = self.shape, self.activations.payload
        line = max(shape.word_elements, shape.flit_elements)
        banks, line_words = line // shape.flit_elements, line // shape.word_elements
        bank_bits, word_bits, entry = (
            exact_log2(banks),
            exact_log2(line_words),
            Cat(new.word, new.exponent),
        )
        digits, exponents = [], []
        for n in range(banks):
            bank = Memory(shape=len(entry), depth=max(2, shape.columns // line), init=[])
            m.submodules[f"bank{n}"] = bank
            write, read = bank.write_port(), bank.read_port()
            m.d.comb += [
                write.en.eq(self.activations.valid & (new.place[:bank_bits] == n)),
                write.addr.eq(new.place[bank_bits:]),
                write.data.eq(entry),
                read.addr.eq(self.column[word_bits:]),
            ]
            flit = delayed(m, read.data, 1, name=f"flit{n}")
            digits += (flit.word_select(i, ACTIVATION_BITS) for i in range(shape.flit_elements))
            exponents += [flit[len(new.word) :]] * shape.flit_elements
        if line_words == 1:
            return digits, exponents
        part, count = delayed(m, self.column[:word_bits], 2, name="part"), shape.word_elements
        picked = [
            delayed(m, choose(part, digits[n::count]), 1, name=f"picked{n}") for n in range(count)
        ]
        return picked, [delayed(m, exponents[0], 1, name="picked_exponent")] * count

    def _term(self, pipe: Pipeline, number: int, activations: list[Value], below: Value) -> Signal:
        shape, given, name = self.shape, self.weights.payload, f"slice{number}"
        lanes = range(number * shape.slice_elements, (number + 1) * shape.slice_elements)
        belows = [pipe.wire(f"{name}_below", each) for each in (below, given.below[number])]
        scale = pipe.wire(f"{name}_scale", given.scales[number]) if shape.element.scaled else None
        products = [
            pipe.wire(f"lane{n}_product", _product(given.digits[n], activations[n])) for n in lanes
        ]
        pipe.cut()
        steps = saturated(pipe.now(belows[0]) + pipe.now(belows[1]), SHIFT_BITS)
        steps = pipe.wire(f"{name}_shift", steps)
        pipe.stage -= 1
        share = tree(pipe, f"{name}_sum", products, operator.add)
        if scale is not None:
            kept = pipe.now(share).shift_right(shape.dropped_bits)
            share = pipe.wire(f"{name}_scaled", _product(kept, pipe.now(scale)))
            pipe.cut()
        assert len(share) == shape.share_bits
        highest = pipe.now(share).shift_left(TERM_BITS - shape.share_bits)
        coarse = pipe.wire(f"{name}_coarse", shifted(highest, pipe.now(steps)[2:], 4))
        pipe.cut()
        return pipe.wire(f"{name}_term", shifted(pipe.now(coarse), pipe.now(steps)[:2], 1))

    def _gather(self, m: Module, row_ends: Value, bits: Value) -> None:
        word = Signal.like(self.sums.payload.word, name="panel_sums", reset_less=True)
        row = Signal(range(self.shape.panel_rows))
        m.d.comb += self.sums.payload.word.eq(word)
        m.d.sync += self.sums.valid.eq(row_ends & row.all())
        with m.If(row_ends):
            m.d.sync += [word.eq(Cat(word[FP32.width :], bits)), row.eq(row + 1)]


def _product(a: Value, b: Value) -> Value:
    """``b`` is never the lowest number of its width, so the product needs one sign bit only."""
    return (a.as_signed() * b.as_signed())[:-1].as_signed()
