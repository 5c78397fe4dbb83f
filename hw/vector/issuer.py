"""Stepping through an instruction's words."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.layouts import Spread, fill
from kvloom.hw.logic import count_up_or_down, named
from kvloom.hw.vector.ports import INSTRUCTION, word_layout
from kvloom.spec.fields import bits_for
from kvloom.spec.vector import OUTBOX_WORDS, PLACE_BITS, Action, Source, VectorShape


def issue_signature(shape: VectorShape) -> wiring.Signature:
    """The places of one word's operands and result; and the word ``loaded`` from memory, of which
    ``Source.HALVES`` takes the lower or the ``upper`` half."""
    place = bits_for(shape.scratch_words)
    return strobe(a=place, b=place, d=PLACE_BITS, loaded=word_layout(shape).size, upper=1, last=1)


class Issuer(wiring.Component):
    """Issues a word in each cycle in which its operand has come and its result will have room.

    Ports:
        begin: Start on `instruction`, which then holds still.
        operands: Words from memory.
        word_leaves: A place in the outbox is free again.
    """

    instruction: data.View
    begin: Signal
    operands: stream.Interface
    issue: Strobe
    word_leaves: Signal

    def __init__(self, shape: VectorShape) -> None:
        super().__init__(
            {
                "instruction": In(INSTRUCTION),
                "begin": In(1),
                "operands": In(stream.Signature(Spread(word=word_layout(shape).size))),
                "issue": Out(issue_signature(shape)),
                "word_leaves": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, op, out = Module(), self.instruction, self.issue.payload
        active, odd, row_ends, in_last_row = (
            Signal(name=name) for name in ("active", "odd", "row_ends", "in_last_row")
        )
        words, rows = (
            Signal.like(op.words, name="words_left"),
            Signal.like(op.rows, name="rows_left"),
        )
        places = {name: Signal.like(out[name], name=f"place_{name}") for name in "abd"}
        next_rows = {name: Signal.like(out[name], name=f"next_row_{name}") for name in "abd"}
        unsent = Signal(range(OUTBOX_WORDS + 1))

        keeps, from_memory = op.action == Action.KEEP, op.source != Source.SCRATCH
        may_go = named(m, "may_go", active & ~unsent[-1])
        goes = named(m, "goes", may_go & (~from_memory | self.operands.valid))
        reserves = named(m, "reserves", goes & ~keeps & (~odd | (op.action == Action.WRITE)))
        count_up_or_down(m, unsent, reserves, self.word_leaves)
        m.d.comb += [
            self.issue.valid.eq(goes),
            *fill(
                out, **places, loaded=self.operands.p.word, upper=odd, last=row_ends & in_last_row
            ),
            self.operands.ready.eq(may_go & from_memory & (odd | (op.source != Source.HALVES))),
        ]

        with m.If(self.begin | goes & row_ends):
            m.d.sync += [words.eq(op.words), row_ends.eq(op.words == 1), odd.eq(0)]
            m.d.sync += [
                rows.eq(Mux(self.begin, op.rows, rows - 1)),
                active.eq(self.begin | ~in_last_row),
            ]
            m.d.sync += in_last_row.eq(Mux(self.begin, op.rows == 1, rows == 2))
            for name, place in places.items():
                start = Mux(self.begin, op[name], next_rows[name])
                m.d.sync += [place.eq(start), next_rows[name].eq(start + op[f"{name}_stride"])]
        with m.Elif(goes):
            m.d.sync += [words.eq(words - 1), row_ends.eq(words == 2), odd.eq(~odd)]
            for name, place in places.items():
                m.d.sync += place.eq(place + (~op.b_holds if name == "b" else 1))
        return m
