"""Taking products, and the heads' outputs, from the mesh to the scratch memory."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe, fires
from kvloom.hw.layouts import Spread, fill, unpacked
from kvloom.hw.logic import choose, following, named
from kvloom.hw.matrix.ports import PRODUCT_TAG
from kvloom.hw.meshkv.column import host_ports
from kvloom.hw.meshkv.streams import flit_arrival
from kvloom.hw.queue import Queue
from kvloom.hw.vector.alu import deposits
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import INBOX_FLITS, INBOX_MARGIN, FlitKind
from kvloom.spec.fields import bits_for
from kvloom.spec.vector import vector_shape


class Collector(wiring.Component):
    """Three registers in a row, each of which takes a word in a cycle in which it is empty.

    The first takes a product or else, from the columns in turn, a whole head's output.

    Ports:
        arrival, has_room: What tile 0's router ejects; and products may come for two more cycles.
        base: The place of panel 0, or of head 0. It holds still until all have come.
        collected: High as a product, or a head's last word, is stored.
    """

    arrival: Strobe
    has_room: Signal
    columns: list[stream.Interface]
    base: Signal
    deposit: stream.Interface
    collected: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.shape = params, vector_shape(params)
        super().__init__(
            {
                "arrival": In(flit_arrival(params)),
                "has_room": Out(1),
                "columns": host_ports(params)["result"].flip().array(params.mesh.width),
                "base": In(bits_for(self.shape.scratch_words)),
                "deposit": Out(deposits(self.shape)),
                "collected": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, out = Module(), self.params, self.deposit
        products, seat_bits = self._inbox(m), self.shape.seat_bits
        column, index = (
            Signal(bits_for(p.mesh.width), name="column"),
            Signal(bits_for(p.result_flits), name="result_word"),
        )
        valid = named(m, "result_valid", choose(column, [port.valid for port in self.columns]))
        slot, last, word = (
            named(
                m, f"result_{name}", choose(column, [port.payload[name] for port in self.columns])
            )
            for name in ("slot", "last", "word")
        )
        fields = {**out.payload.shape().members, "ends": 1}
        taken, offset, placed = (
            Signal(Spread(**fields, **more), name=name, reset_less=True)
            for name, more in (
                ("taken", {"is_head": 1, "index": len(index)}),
                ("offset", {}),
                ("placed", {}),
            )
        )
        has_taken, has_offset = Signal(name="has_taken"), Signal()

        takes_result = named(m, "takes_result", ~has_taken & ~products.valid)
        m.d.comb += products.ready.eq(~has_taken)
        m.d.comb += [
            port.ready.eq(takes_result & (column == x)) for x, port in enumerate(self.columns)
        ]
        with m.If(takes_result & valid):
            m.d.sync += index.eq(Mux(last, 0, index + 1))
        with m.If(Mux(valid, takes_result & last, index == 0)):
            m.d.sync += column.eq(following(column, p.mesh.width))
        with m.If(products.valid & ~has_taken):
            m.d.sync += fill(taken, products.payload, ends=1, is_head=0, index=0)
        with m.Elif(~has_taken):
            head = slot[seat_bits:] * p.mesh.width + column
            seat = Cat(slot[:seat_bits], 0)
            m.d.sync += fill(
                taken, seat=seat, place=head, word=word, ends=last, is_head=1, index=index
            )
        with m.If(~has_offset):
            place = Mux(taken.is_head, taken.place * p.result_flits + taken.index, taken.place)
            m.d.sync += fill(offset, taken, place=place)
        with m.If(~out.valid):
            m.d.sync += fill(placed, offset, place=self.base + offset.place)
        m.d.sync += [
            has_taken.eq(_holds(has_taken, products.valid | valid, ~has_offset)),
            has_offset.eq(_holds(has_offset, has_taken, ~out.valid)),
            out.valid.eq(_holds(out.valid, has_offset, out.ready)),
        ]
        m.d.comb += [*fill(out.payload, placed), self.collected.eq(fires(out) & placed.ends)]
        return m

    def _inbox(self, m: Module) -> stream.Interface:
        flit = self.arrival.payload.flit
        m.submodules.inbox = inbox = Queue(self.deposit.payload.shape(), depth=INBOX_FLITS)
        tag = unpacked(m, "product_tag", PRODUCT_TAG, flit.tag)
        m.d.comb += [
            inbox.i.valid.eq(self.arrival.valid & (tag.kind == FlitKind.PRODUCT)),
            *fill(inbox.i.payload, tag, place=tag.panel, word=flit.payload),
            self.has_room.eq(inbox.level <= INBOX_FLITS - INBOX_MARGIN),
        ]
        return inbox.o


def _holds(is_full: Value, offered: Value, leaves: Value) -> Value:
    return Mux(is_full, ~leaves, offered)
