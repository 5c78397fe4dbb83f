"""A column's reduce root: it merges the parts of a head, and divides by the sum of the weights."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from kvloom.hw.attention.divider import Divider
from kvloom.hw.attention.merger import Merger
from kvloom.hw.attention.outbox import Outbox
from kvloom.hw.fp.pipeline import delayed
from kvloom.hw.interfaces import fires, relay
from kvloom.hw.layouts import fill, layout, unpacked
from kvloom.hw.logic import choose, following, named
from kvloom.spec.attention import (
    INVERT_LATENCY,
    LOOKUP_LATENCY,
    MAX_PARTS,
    MERGE_LATENCY,
    AttentionParams,
)
from kvloom.spec.fixed_point import LEVEL_BITS, PART_BITS, PART_HEADER
from kvloom.spec.fp import FP32

_SLOT = data.StructLayout({"merged": MAX_PARTS.bit_length(), "spoilt": 1})


class Reduce(wiring.Component):
    """Merges parts into `root_slots` slots, `root_lanes` elements a cycle.

    A slot has a row for the sum of its weights, then the rows of its vector.

    Ports:
        part: A part's words, with no others between. `slot` and `parts`, the number that the
            slot will get in all, are read from the first. Not ready while a result is due.
        result: After a slot's last part, its vector over its sum, in FP32. The slot is then free.
        idle: Every slot that has had a word has given its result.
    """

    part: stream.Interface
    result: stream.Interface
    idle: Signal

    def __init__(self, params: AttentionParams) -> None:
        self.params = params
        self.carried_layouts = {"The first word of a part": layout(PART_HEADER)}
        super().__init__(
            {
                "part": In(stream.Signature(layout(params.root_part_fields))),
                "result": Out(stream.Signature(layout(params.result_fields))),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, part = Module(), self.params, self.part.payload
        slot_rows, slot_bits = 1 + p.result_flits * p.word_steps, ceil_log2(p.root_slots)
        m.submodules.merger = merger = Merger(rows=slot_rows << slot_bits, lanes=p.root_lanes)
        m.submodules.divider = divider = Divider()

        word = Signal(p.payload_bits, reset_less=True)
        slot = Signal.like(part.slot, name="slot")
        row = Signal(range(slot_rows))
        step = Signal(range(max(2, p.word_steps)))
        merging, has_header, in_part = (
            Signal(name="merging"),
            Signal(name="has_header"),
            Signal(name="in_part"),
        )
        closing, finishing = Signal(name="closing"), Signal()
        word_ends = named(m, "word_ends", has_header | (step == p.word_steps - 1))
        taken = named(m, "taken", fires(self.part))
        m.d.comb += [
            self.part.ready.eq((word_ends | ~merging) & ~closing & ~finishing),
            merger.row.eq(Cat(slot[:slot_bits], row)),
            merger.adds.eq(merging),
        ]
        self._unpack(m, merger.arriving, word, step, has_header)
        m.d.sync += [has_header.eq(taken & ~in_part), merging.eq(taken | merging & ~word_ends)]
        with m.If(merging):
            m.d.sync += [row.eq(following(row, slot_rows)), step.eq(Mux(word_ends, 0, step + 1))]
        with m.If(taken):
            m.d.sync += [word.eq(part.word), in_part.eq(~part.last), closing.eq(part.last)]
            with m.If(~in_part):
                m.d.sync += slot.eq(part.slot)

        freed = named(m, "freed", fires(self.result) & self.result.p.last)
        complete = self._count_parts(m, slot, word, has_header, freed, merger.fresh, divider.spoilt)
        part_ends = closing & merging & word_ends
        settled = delayed(m, part_ends, MERGE_LATENCY - 2, name="settled", reset=True)
        with m.If(settled):
            m.d.sync += [closing.eq(0), finishing.eq(complete)]
        with m.If(freed):
            m.d.sync += finishing.eq(0)
        reads_sum = delayed(m, settled & complete, 2, name="reads_sum", reset=True)
        self._finish(m, reads_sum, row, merger.stored, divider, slot)
        return m

    def _unpack(
        self, m: Module, arriving: data.View, word: Value, step: Value, has_header: Value
    ) -> None:
        """The header's sum goes to the first lane, and its level is kept for the vector."""
        p, header = self.params, unpacked(m, "header", layout(PART_HEADER), word)
        vector_level = Signal(LEVEL_BITS, reset_less=True)
        with m.If(has_header):
            m.d.sync += vector_level.eq(header.level)
        m.d.comb += arriving.level.eq(Mux(has_header, header.sum_level, vector_level))
        for lane in range(p.root_lanes):
            places = range(lane, p.result_elements, p.root_lanes)
            digits = choose(
                step, [word.word_select(n, FP32.width)[: 1 + PART_BITS] for n in places]
            )
            negative = digits[-1] & ~has_header if lane == 0 else digits[-1]
            m.d.comb += arriving.digits[lane].eq(Cat(digits[:-1], negative))

    def _count_parts(
        self,
        m: Module,
        slot: Signal,
        word: Value,
        has_header: Value,
        freed: Value,
        fresh: Signal,
        spoilt: Signal,
    ) -> Signal:
        """Set ``fresh`` and ``spoilt`` for the part in hand. Returns whether it is the last."""
        p = self.params
        m.submodules.slots = slots = Memory(shape=_SLOT, depth=max(2, p.root_slots), init=[])
        read, write = slots.read_port(domain="comb"), slots.write_port()
        in_use = Signal(p.root_slots)
        parts = delayed(m, self.part.payload.parts, 2, name="parts")
        found = Signal(_SLOT, reset_less=True)
        empty_sum = delayed(m, word[:PART_BITS] == 0, 1, name="empty_sum")
        counts = delayed(m, has_header, 1, name="counts", reset=True)
        complete = Signal()
        m.d.sync += found.eq(read.data)
        m.d.comb += [
            read.addr.eq(slot),
            write.addr.eq(slot),
            write.en.eq(counts),
            write.data.merged.eq(Mux(fresh, 1, found.merged + 1)),
            write.data.spoilt.eq(empty_sum | ~fresh & found.spoilt),
            self.idle.eq((in_use == 0) & ~has_header),
        ]
        with m.If(has_header):
            m.d.sync += fresh.eq(~in_use.bit_select(slot, 1))
        with m.If(has_header | freed):
            m.d.sync += in_use.bit_select(slot, 1).eq(has_header)
        with m.If(counts):
            m.d.sync += [complete.eq(write.data.merged == parts), spoilt.eq(write.data.spoilt)]
        return complete

    def _finish(
        self,
        m: Module,
        reads_sum: Value,
        row: Signal,
        stored: data.View,
        divider: Divider,
        slot: Value,
    ) -> None:
        """Read the sum of the weights and, once it is inverted, an element in each cycle."""
        p = self.params
        since = Signal(range(p.result_latency), name="cycles_since_sum")
        with m.If(reads_sum | (since != 0)):
            m.d.sync += since.eq(following(since, p.result_latency))
        reading = Signal()
        lane = Signal(range(p.root_lanes))
        row_ends = named(m, "row_ends", reading & (lane == p.root_lanes - 1))
        last_row = p.result_flits * p.word_steps
        with m.If(since == INVERT_LATENCY - 1):
            m.d.sync += [reading.eq(1), row.eq(1)]
        with m.If(reading):
            m.d.sync += lane.eq(lane + 1)
        with m.If(row_ends):
            m.d.sync += [reading.eq(row != last_row), row.eq(following(row, last_row + 1))]

        chosen = choose(delayed(m, lane, LOOKUP_LATENCY - 1, name="lane"), list(stored.digits))
        reads = delayed(m, reading | reads_sum, LOOKUP_LATENCY, name="reads", reset=True)
        m.d.comb += divider.number.valid.eq(reads)
        m.d.comb += fill(
            divider.number.payload,
            digits=delayed(m, chosen, 1, name="chosen"),
            level=delayed(m, stored.level, 1, name="chosen_level"),
            divisor=delayed(m, reads_sum, LOOKUP_LATENCY, name="is_sum"),
        )
        m.submodules.outbox = outbox = Outbox(
            word_bits=p.payload_bits, piece_bits=FP32.width, words=p.result_flits, header_bits=0
        )
        wiring.connect(m, divider.quotient, outbox.piece)
        m.d.comb += outbox.start.eq(since == p.result_latency - 1)
        relay(m, outbox.words, self.result, slot=slot)
