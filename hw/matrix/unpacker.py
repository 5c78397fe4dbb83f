"""From the words of a matrix to integers, once for all seats."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.aligner import Floats
from kvloom.hw.attention.numbers import decode, negated_if
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.logic import named
from kvloom.hw.matrix.ports import PLACE_WORD
from kvloom.spec.elements import ELEMENTS, GROUP, SCALE
from kvloom.spec.fields import bits_for
from kvloom.spec.fixed_point import VALUE_BITS
from kvloom.spec.matrix import MatrixShape

_TOP = PLACE_WORD["top"].width


def column_bits(shape: MatrixShape) -> int:
    return bits_for(shape.columns // shape.word_elements)


def weights_signature(shape: MatrixShape) -> wiring.Signature:
    """A word of a row. Each slice is worth its ``digits``, times its ``scale`` if the format has
    one, at an exponent ``below`` the task's top. ``first`` and ``last`` are a row's."""
    element, slices = shape.element, shape.slices
    digit = signed(element.bits if element.scaled else 1 + VALUE_BITS)
    return strobe(
        digits=data.ArrayLayout(digit, shape.word_elements),
        scales=data.ArrayLayout(signed(1 + SCALE.precision), slices * element.scaled),
        below=data.ArrayLayout(_TOP, slices),
        first=1,
        last=1,
    )


class Unpacker(wiring.Component):
    """Keeps the words of scales, and counts the others off into rows. It never stalls.

    Ports:
        top, last_word: The task's. They hold still.
        weights: `unpack_latency` cycles after their word.
        column: Their place in the row, `lookup_stages` cycles before them.
    """

    words: Strobe
    top: Signal
    last_word: Signal
    weights: Strobe
    column: Signal

    def __init__(self, shape: MatrixShape) -> None:
        self.shape = shape
        super().__init__(
            {
                "words": In(strobe(word=shape.word_elements * shape.element.bits)),
                "top": In(_TOP),
                "last_word": In(column_bits(shape)),
                "weights": Out(weights_signature(shape)),
                "column": Out(column_bits(shape)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, shape, out = Module(), self.shape, self.weights.payload
        pipe = Pipeline(m, spare_luts=True)
        column, row = Signal.like(self.column, name="place_in_row"), Signal(range(shape.panel_rows))
        is_weights = Signal()
        last = pipe.wire("last", column == self.last_word)
        first, place = pipe.wire("first", column == 0), pipe.wire("place", column)
        with m.If(is_weights):
            m.d.sync += [column.eq(Mux(last, 0, column + 1)), row.eq(row + last)]

        word, bits = self.words.payload.word, shape.element.bits
        elements = [
            pipe.wire(f"element{n}", word.word_select(n, bits)) for n in range(shape.word_elements)
        ]
        if shape.element.scaled:
            stored = self._keep_scales(pipe, is_weights, last & row.all())
            pipe.cut()
            scales = [decode(pipe, "scale", ELEMENTS["fp16"], pipe.now(each)) for each in stored]
            belows = [pipe.wire("below", (self.top - each.exponent)[:_TOP]) for each in scales]
            factors = [pipe.wire("factor", negated_if(s.negative, s.digits)) for s in scales]
        else:
            m.d.comb += is_weights.eq(self.words.valid)
            pipe.cut()
            floats = Floats(pipe, shape.element, elements)
            belows, factors = [pipe.wire("below", (self.top - pipe.now(floats.largest))[:_TOP])], []
            elements = floats.line_up()

        pipe.stage = shape.unpack_latency - shape.lookup_stages
        m.d.comb += self.column.eq(pipe.now(place))
        pipe.stage = shape.unpack_latency
        m.d.comb += [
            self.weights.valid.eq(delayed(m, is_weights, pipe.stage, name="valid", reset=True)),
            out.digits.eq(Cat(map(pipe.now, elements))),
            out.scales.eq(Cat(map(pipe.now, factors))),
            out.below.eq(Cat(map(pipe.now, belows))),
            out.first.eq(pipe.now(first)),
            out.last.eq(pipe.now(last)),
        ]
        return m

    def _keep_scales(self, pipe: Pipeline, is_weights: Signal, panel_ends: Value) -> list[Signal]:
        """Returns the scales of the word that comes now."""
        m, shape, word = pipe.m, self.shape, self.words.payload.word
        scales, has_scales = (
            Signal.like(word, name="scales", reset_less=True),
            Signal(name="has_scales"),
        )
        used = Signal(range(shape.scale_period))
        run = used[: (max(1, GROUP // shape.word_elements) - 1).bit_length()]
        m.d.comb += is_weights.eq(self.words.valid & has_scales)
        runs_out = named(m, "scales_run_out", used.all() | panel_ends)
        with m.If(self.words.valid & ~has_scales):
            m.d.sync += [scales.eq(word), has_scales.eq(1), used.eq(0)]
        with m.If(is_weights):
            m.d.sync += [used.eq(used + 1), has_scales.eq(~runs_out)]
            with m.If(run.all()):
                m.d.sync += scales.eq(scales[shape.slices * SCALE.width :])
        return [
            pipe.wire("stored", scales.word_select(n, SCALE.width)) for n in range(shape.slices)
        ]
