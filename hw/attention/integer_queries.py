"""Queries as integers, for keys that are integers already."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from kvloom.hw.attention.feeder import row_layout
from kvloom.hw.attention.numbers import (
    decode,
    divided,
    larger,
    negated_if,
    saturated,
    shifted,
    tree,
)
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.layouts import packed
from kvloom.hw.logic import choose, index_of, lowest, named
from kvloom.spec.attention import CONVERT_LATENCY, AttentionParams
from kvloom.spec.elements import ELEMENTS
from kvloom.spec.fixed_point import WIDE_BITS
from kvloom.spec.kv import OPERAND_BITS


def integers_layout(params: AttentionParams) -> data.StructLayout:
    """A slice of a query, under the largest exponent of the whole query."""
    digits = data.ArrayLayout(signed(1 + WIDE_BITS), params.slice_elements)
    exponent = params.operand_format.exponent_bits
    return data.StructLayout({"digits": digits, "exponent": exponent, "special": 1})


class IntegerQueries(wiring.Component):
    """Lines each query up once, as it arrives, so that no lane for K needs a shifter.

    It goes through a query twice, `convert_elements` at a time: for the largest exponent, and then
    to shift.

    Ports:
        write: One flit of a context's query. Its last flit must come last.
        converted: No whole query is waiting or under way.
        row, operands: A slice to read, and each unit's integers two cycles later.
    """

    write: Strobe
    converted: Signal
    row: data.View
    operands: list[data.View]

    def __init__(self, params: AttentionParams) -> None:
        self.params = params
        super().__init__(
            {
                "write": In(strobe(**dict(params.query_fields))),
                "converted": Out(1),
                "row": In(row_layout(params)),
                "operands": Out(integers_layout(params)).array(params.units),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, flit = Module(), self.params, self.write.payload
        steps = p.padded_dim // p.convert_elements
        waiting = Signal(p.contexts)
        context = Signal.like(flit.context, name="context")
        step = Signal(range(steps))
        finding, shifting = Signal(name="finding"), Signal()
        draining = Signal(range(CONVERT_LATENCY + 1))
        busy = named(m, "busy", finding | shifting | (draining != 0))
        chosen = named(m, "chosen", Mux(busy, 0, lowest(waiting)))
        whole = self.write.valid & (flit.index == p.vector_flits - 1)
        last_step = named(m, "last_step", step == steps - 1)
        m.d.comb += self.converted.eq(~busy & (waiting == 0))
        m.d.sync += waiting.eq(waiting & ~chosen | whole << flit.context)
        with m.If(chosen.any()):
            m.d.sync += [finding.eq(1), context.eq(index_of(chosen))]
        with m.If(finding | shifting):
            m.d.sync += step.eq(Mux(last_step, 0, step + 1))
            with m.If(last_step):
                m.d.sync += [finding.eq(0), shifting.eq(finding)]
        with m.If(shifting):
            m.d.sync += draining.eq(CONVERT_LATENCY)
        with m.Elif(draining != 0):
            m.d.sync += draining.eq(draining - 1)

        pipe = Pipeline(m, spare_luts=True)
        place, starts = pipe.wire("place", step), pipe.wire("starts", finding & (step == 0))
        integers, exponent, special = self._convert(
            pipe, self._look_up(pipe, context, place), starts
        )
        slice_steps = ceil_log2(p.slice_elements // p.convert_elements)
        ends = shifting & step[:slice_steps].all()
        gathered = Signal(integers_layout(p)["digits"].width, reset_less=True)
        m.d.sync += gathered.eq(Cat(gathered[len(integers) :], integers))
        pipe.cut()

        assert pipe.stage == CONVERT_LATENCY
        fields = {"digits": gathered, "exponent": pipe.now(exponent), "special": pipe.now(special)}
        row = packed(m, "new_row", integers_layout(p), **fields)
        stores = delayed(m, ends, pipe.stage, name="stores", reset=True)
        self._keep(m, stores, context, pipe.now(place)[slice_steps:], row)
        return m

    def _look_up(self, pipe: Pipeline, context: Value, place: Signal) -> list[Signal]:
        """Hold the flits as they came. Returns the elements at ``place``, a stage later."""
        m, p, flit = pipe.m, self.params, self.write.payload
        flit_bits = ceil_log2(p.padded_dim // p.flit_operands)
        flit_steps = ceil_log2(p.flit_operands // p.convert_elements)
        depth = max(2, p.contexts << flit_bits)
        m.submodules.flits = flits = Memory(shape=p.payload_bits, depth=depth, init=[])
        write, read = flits.write_port(), flits.read_port()
        m.d.comb += [
            write.en.eq(self.write.valid),
            write.addr.eq(Cat(Cat(flit.index, Const(0, flit_bits))[:flit_bits], flit.context)),
            write.data.eq(flit.word),
            read.addr.eq(Cat(place[flit_steps:], context)),
        ]
        pipe.cut()
        elements = [read.data.word_select(n, OPERAND_BITS) for n in range(p.flit_operands)]
        within, count = pipe.now(place)[:flit_steps], p.convert_elements
        return [pipe.wire(f"element{n}", choose(within, elements[n::count])) for n in range(count)]

    def _convert(
        self, pipe: Pipeline, elements: list[Signal], starts: Signal
    ) -> tuple[Value, Signal, Signal]:
        """The largest exponent since ``starts`` is the whole query's on the second way through."""
        m, element = pipe.m, ELEMENTS[self.params.number_format]
        pipe.cut()
        numbers = [decode(pipe, f"q{n}", element, pipe.now(q)) for n, q in enumerate(elements)]
        bad = pipe.wire("bad", Cat(q.special for q in numbers).any())
        integers = [
            pipe.wire(f"q{n}_signed", negated_if(q.negative, q.digits))
            for n, q in enumerate(numbers)
        ]
        here = tree(pipe, "largest", [q.exponent for q in numbers], larger)
        while pipe.stage < CONVERT_LATENCY - 4:  # As late for fewer elements.
            pipe.cut()

        here, bad, starts = pipe.now(here), pipe.now(bad), pipe.now(starts)
        largest = Signal.like(here, name="largest", reset_less=True)
        spoilt = Signal(reset_less=True)
        m.d.sync += largest.eq(Mux(starts, here, larger(largest, here)))
        m.d.sync += spoilt.eq(bad | spoilt & ~starts)
        exponent, special = pipe.wire("exponent", largest), pipe.wire("special", spoilt)
        belows = [
            pipe.wire(f"q{n}_below", saturated((largest - pipe.now(q.exponent))[:-1], 5))
            for n, q in enumerate(numbers)
        ]
        pipe.cut()
        wide = (pipe.now(q).shift_left(WIDE_BITS - element.precision) for q in integers)
        fines = [
            pipe.wire(f"q{n}_fine", shifted(q, pipe.now(below)[:2], 1))
            for n, (q, below) in enumerate(zip(wide, belows, strict=True))
        ]
        pipe.cut()
        aligned = [
            pipe.wire(f"q{n}_aligned", shifted(pipe.now(fine), pipe.now(below)[2:], 4))
            for n, (fine, below) in enumerate(zip(fines, belows, strict=True))
        ]
        pipe.cut()
        return Cat(pipe.now(q) for q in aligned), exponent, special

    def _keep(
        self, m: Module, stores: Value, context: Value, slice_: Value, row: data.View
    ) -> None:
        p, width = self.params, row.shape().size
        pass_, unit = divided(m, "context", context, p.units)
        for n, operands in enumerate(self.operands):
            rows = Memory(shape=width, depth=p.passes << len(slice_), init=[])
            m.submodules[f"rows{n}"] = rows
            write, read = rows.write_port(), rows.read_port()
            m.d.comb += [
                write.en.eq(stores & (unit == n)),
                write.addr.eq(Cat(slice_, pass_)),
                write.data.eq(row),
                read.addr.eq(self.row),
                operands.eq(delayed(m, read.data, 1, name=f"unit{n}_row")),
            ]
