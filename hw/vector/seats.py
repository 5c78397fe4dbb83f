"""The tokens that are on their way through the model."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.fp.pipeline import Pipeline
from kvloom.hw.interfaces import Strobe
from kvloom.hw.layouts import fill, layout
from kvloom.hw.logic import choose
from kvloom.hw.vector.ports import INSTRUCTION, model_ports
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for
from kvloom.spec.vector import COUNT_BITS, SETUP_CYCLES, Index, vector_shape
from kvloom.spec.vector_ports import place_fields, position_bits, seat_fields
from kvloom.spec.weights import TOKEN_BITS


def seated_layout(params: AcceleratorParams) -> data.StructLayout:
    """A seat, the ``first`` token that it attends to, and where its instruction uses memory."""
    more = ("last_seat", bits_for(params.seats)), ("first", position_bits(params))
    return layout((*seat_fields(params), *more, *place_fields(params)))


class Seats(wiring.Component):
    """Holds each seat's stream, position and token.

    Ports:
        seat: Fills one.
        number, last_seat, instruction: `seated` follows them within `SETUP_CYCLES`.
        pick: Seat `number` moves on to its next position, with `token`.
        restart: Count the picks from 0.
    """

    seat: Strobe
    number: Signal
    last_seat: Signal
    instruction: data.View
    seated: data.View
    pick: Signal
    token: Signal
    restart: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        super().__init__(
            {
                "seat": model_ports(params)["seat"],
                **dict.fromkeys(("number", "last_seat"), In(bits_for(params.seats))),
                "instruction": In(INSTRUCTION),
                "seated": Out(seated_layout(params)),
                "pick": In(1),
                "token": In(TOKEN_BITS),
                "restart": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, op, new = Module(), self.params, self.instruction, self.seat.payload
        entry = layout(seat_fields(p)[1:])
        seats = [Signal(entry, name=f"seat{n}") for n in range(p.seats)]
        picks, current = Signal(COUNT_BITS, name="picks"), Signal(entry, reset_less=True)
        m.d.sync += picks.eq(Mux(self.restart, 0, picks + self.pick))
        m.d.sync += current.eq(choose(self.number, [seat.as_value() for seat in seats]))
        for number, seat in enumerate(seats):
            with m.If(self.seat.valid & (new.number == number)):
                m.d.sync += fill(seat, new)
            with m.Elif(self.pick & (self.number == number)):
                m.d.sync += [seat.position.eq(current.position + 1), seat.token.eq(self.token)]

        pipe, bits = Pipeline(m), vector_shape(p).table_bits
        back = pipe.wire("back", current.position - op.reach)
        rows: dict[Index, tuple[Value, Value]] = {
            Index.NONE: (Const(0), Const(0)),
            Index.SEAT: (self.number, Const(0)),
            Index.TOKEN: (current.token[bits:], Cat(current.token[:bits], 0)),
            Index.POSITION: (current.position[bits:], Cat(current.position[:bits], 0)),
            Index.PICKS: (picks, Const(0)),
        }
        row, share = (
            pipe.wire(name, choose(Value.cast(op.index), [pair[n] for pair in rows.values()]))
            for n, name in enumerate(("row", "share"))
        )
        pipe.cut()
        offset = pipe.wire("offset", pipe.now(row) * op.pitch)
        first = pipe.wire("first", Mux(pipe.now(back)[-1], 0, pipe.now(back)))
        pipe.cut()
        address = pipe.wire("address", op.address + pipe.now(offset))
        pipe.cut()
        assert 1 + pipe.stage < SETUP_CYCLES
        later = {"first": first, "share": share, "address": address}
        later = {name: pipe.now(wire) for name, wire in later.items()}
        m.d.comb += fill(
            self.seated, current, number=self.number, last_seat=self.last_seat, **later
        )
        return m
