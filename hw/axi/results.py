"""Taking the heads' results from the roots, to a stream or to memory."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.axi.buses import (
    PAGE_NUMBER_BITS,
    Axi,
    AxiStream,
    address_in,
    axi,
    axi_stream,
    describe_bursts,
    ends_packet,
    transmit,
)
from kvloom.hw.layouts import fill, layout, packed
from kvloom.hw.logic import choose, count_up_or_down, following, named
from kvloom.hw.meshkv.column import host_ports
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import MAX_WRITES, REGISTER_BITS, bus_bytes
from kvloom.spec.fields import bits_for
from kvloom.spec.meshkv_axi import RESULT_HEADER, result_stride
from kvloom.spec.operations import COUNT_BITS


class Results(wiring.Component):
    """Visits the columns in turn, and passes on one whole result from each that has one.

    Ports:
        listing: Results go to `bus`, and not to `packets`.
        page, earlier: A result's place in memory is `earlier + slot × width + column`.
        packet_results: On `packets`, the results from one `tlast` to the next.
        stop: Take no more. A burst is finished with beats that store nothing, and a packet with
            one more beat.
        finished: High as a result's last word is taken.
        writing, waiting: A write is unanswered; and a beat of `packets` has yet to be taken.
        error: High for a cycle after a response that is not OKAY.
    """

    columns: list[stream.Interface]
    packets: AxiStream
    bus: Axi
    listing: Signal
    page: Signal
    earlier: Signal
    packet_results: Signal
    stop: Signal
    finished: Signal
    writing: Signal
    waiting: Signal
    error: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, beat = params, bus_bytes(params.payload_bits)
        super().__init__(
            {
                "columns": host_ports(params)["result"].flip().array(params.mesh.width),
                "packets": Out(axi_stream(beat, last=True)),
                "bus": Out(axi(beat, reads=False)),
                "listing": In(1),
                "page": In(PAGE_NUMBER_BITS),
                "earlier": In(COUNT_BITS),
                "packet_results": In(REGISTER_BITS),
                "stop": In(1),
                **dict.fromkeys(("finished", "writing", "waiting", "error"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, ports = Module(), self.columns
        column, in_body, moves = (
            Signal(bits_for(len(ports)), name="column"),
            Signal(name="in_body"),
            Signal(name="result_moves"),
        )
        valid = named(
            m, "result_valid", choose(column, [port.valid for port in ports]) & ~self.stop
        )
        slot, last, word = (
            named(m, f"result_{name}", choose(column, [port.payload[name] for port in ports]))
            for name in ("slot", "last", "word")
        )
        header = packed(m, "result_header", layout(RESULT_HEADER), slot=slot, column=column)
        ends = named(m, "result_ends", in_body & last)
        to_memory = self._write(m, moves & self.listing, in_body, header, word)
        to_stream = self._send(m, valid & ~self.listing, ends, Mux(in_body, word, header))
        has_room = named(m, "has_room", Mux(self.listing, to_memory, to_stream))
        m.d.comb += [moves.eq(valid & has_room), self.finished.eq(moves & ends)]
        for x, port in enumerate(ports):
            m.d.comb += port.ready.eq((column == x) & in_body & has_room)
        with m.If(moves | self.stop):
            m.d.sync += in_body.eq(moves & ~ends)
        with m.If(self.finished | ~valid & ~in_body):
            m.d.sync += column.eq(following(column, len(ports)))
        return m

    def _send(self, m: Module, valid: Value, ends: Value, beat: Value) -> Value:
        """Returns whether there is room."""
        leaving = transmit(m, "leaving", self.packets, self.params.payload_bits)
        is_open, must_close = Signal(name="packet_is_open"), Signal()
        counted = named(m, "packet_grows", self.finished & ~self.listing)
        closes = ends_packet(m, self.packet_results, counted, restart=self.stop)
        m.d.comb += [
            leaving.valid.eq(valid | must_close),
            *fill(leaving.p, data=Mux(must_close, 0, beat), last=must_close | ends & closes),
            self.waiting.eq(self.packets.tvalid | must_close),
        ]
        with m.If(leaving.valid & leaving.ready):
            m.d.sync += [is_open.eq(~leaving.p.last), must_close.eq(0)]
        with m.Elif(self.stop):
            m.d.sync += must_close.eq(is_open)
        return leaving.ready & ~must_close

    def _write(
        self, m: Module, moves: Value, in_body: Value, header: data.View, word: Value
    ) -> Value:
        """A burst for each result. Returns whether there is room."""
        p, bus = self.params, self.bus
        describe_bursts(m, bus, bus_bytes(p.payload_bits), "aw")
        left, placing = Signal(range(p.result_flits + 1), name="words_left"), Signal(2)
        rank = Signal(range(p.most_results + 1), reset_less=True)
        place = Signal(COUNT_BITS, name="result_place", reset_less=True)
        unanswered = Signal(range(MAX_WRITES + 1))
        opens = named(m, "burst_opens", moves & ~in_body)
        m.d.sync += [
            placing.eq(Cat(opens, placing)),
            rank.eq(header.slot * p.mesh.width + header.column),
            place.eq(self.earlier + rank),
            self.error.eq(self.writing & bus.bvalid & bus.bresp[1]),
        ]
        with m.If(bus.awvalid & bus.awready):
            m.d.sync += bus.awvalid.eq(0)
        with m.If(placing[-1]):
            offset = Cat(Const(0, exact_log2(result_stride(p))), place)
            m.d.sync += [bus.awvalid.eq(1), bus.awaddr.eq(address_in(self.page, offset))]

        stores = Signal()
        with m.If(opens):
            m.d.sync += left.eq(p.result_flits)
        with m.If(bus.wvalid):
            m.d.sync += bus.wvalid.eq(~bus.wready)
        with m.Elif(moves & in_body | self.stop & (left != 0)):
            m.d.sync += [bus.wvalid.eq(1), bus.wdata.eq(Mux(self.stop, 0, word))]
            m.d.sync += [stores.eq(~self.stop), left.eq(left - 1)]
        count_up_or_down(m, unanswered, opens, self.writing & bus.bvalid)
        m.d.comb += [
            bus.awlen.eq(p.result_flits - 1),
            bus.wstrb.eq(stores.replicate(len(bus.wstrb))),
            bus.wlast.eq(left == 0),
            bus.bready.eq(1),
            self.writing.eq(unanswered != 0),
        ]
        may_open = ~Cat(placing, bus.awvalid).any() & (unanswered != MAX_WRITES)
        return ~bus.wvalid & (in_body | may_open)
