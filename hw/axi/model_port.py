"""The vector unit's program, tables and results, behind an AXI4 manager."""

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.axi.buses import (
    PAGE_BITS,
    PAGE_NUMBER_BITS,
    Axi,
    address_in,
    axi,
    describe_bursts,
    passes,
)
from kvloom.hw.interfaces import fires
from kvloom.hw.logic import choose, count_up_or_down, named
from kvloom.hw.vector.ports import ModelMemory, model_memory
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import MAX_WRITES, REGISTER_BITS
from kvloom.spec.vector import OPEN_READS, vector_shape


class ModelPort(wiring.Component):
    """Reads bursts, and writes single words. The core never reads what it has written.

    Ports:
        pages: The address of the model's part of each share that holds rows of a table.
        room: The pages in such a part.
        stop: Take no more requests.
        busy: Some read or write is not yet answered in full.
        read_error, write_error: High for a cycle after a response that is not OKAY.
        strays: Likewise after a write beyond `room`, which is dropped.
    """

    memory: ModelMemory
    bus: Axi
    pages: data.View
    room: Signal
    stop: Signal
    busy: Signal
    read_error: Signal
    write_error: Signal
    strays: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.beat, shares = params.payload_bits // 8, 1 << vector_shape(params).table_bits
        super().__init__(
            {
                "memory": In(model_memory(params)),
                "bus": Out(axi(self.beat)),
                "pages": In(data.ArrayLayout(PAGE_NUMBER_BITS, shares)),
                "room": In(REGISTER_BITS),
                "stop": In(1),
                **dict.fromkeys(("busy", "read_error", "write_error", "strays"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        describe_bursts(m, self.bus, self.beat, "ar", "aw")
        m.d.comb += self.busy.eq(self._read(m) | self._write(m))
        return m

    def _bytes(self, words: Value) -> Value:
        return Cat(Const(0, exact_log2(self.beat)), words)

    def _read(self, m: Module) -> Value:
        bus, read, words = self.bus, self.memory.read, self.memory.data
        placing, bursts = Signal(name="placing"), Signal(range(OPEN_READS + 1), name="open_bursts")
        page = Signal(PAGE_NUMBER_BITS, name="share_page", reset_less=True)
        place = Signal.like(read.p.address, name="read_place", reset_less=True)
        m.d.comb += [read.ready.eq(~placing & ~bus.arvalid & ~self.stop), bus.rready.eq(1)]
        m.d.sync += placing.eq(named(m, "read_taken", fires(read)))
        with m.If(read.ready):
            share = read.p.share[: exact_log2(len(self.pages))]
            m.d.sync += [
                page.eq(choose(share, [self.pages[n] for n in range(len(self.pages))])),
                place.eq(read.p.address),
            ]
            m.d.sync += bus.arlen.eq(read.p.words - 1)
        with m.If(placing):
            m.d.sync += [bus.arvalid.eq(1), bus.araddr.eq(address_in(page, self._bytes(place)))]
        with m.Elif(bus.arready):
            m.d.sync += bus.arvalid.eq(0)
        count_up_or_down(m, bursts, placing, bus.rvalid & bus.rlast)
        m.d.sync += [words.valid.eq(bus.rvalid), words.payload.last.eq(bus.rlast)]
        m.d.sync += [
            words.payload.word.eq(bus.rdata),
            self.read_error.eq(bus.rvalid & bus.rresp[1]),
        ]
        return placing | (bursts != 0)

    def _write(self, m: Module) -> Value:
        bus, write = self.bus, self.memory.write
        unanswered, offset = (
            Signal(range(MAX_WRITES + 1), name="unanswered"),
            self._bytes(write.p.address),
        )
        is_inside = named(m, "is_inside", offset[PAGE_BITS:] < self.room)
        is_free, taken = ~bus.awvalid & ~bus.wvalid, named(m, "write_taken", fires(write))
        m.d.comb += write.ready.eq(is_free & ~self.stop & (unanswered != MAX_WRITES))
        m.d.comb += [bus.wlast.eq(1), bus.wstrb.eq(-1), bus.bready.eq(1)]
        with m.If(is_free):
            m.d.sync += [
                bus.awaddr.eq(address_in(self.pages[0], offset)),
                bus.wdata.eq(write.p.word),
            ]
        m.d.sync += [
            bus.awvalid.eq(taken & is_inside | bus.awvalid & ~bus.awready),
            bus.wvalid.eq(taken & is_inside | bus.wvalid & ~bus.wready),
            self.strays.eq(taken & ~is_inside),
            self.write_error.eq(bus.bvalid & bus.bresp[1]),
        ]
        count_up_or_down(m, unanswered, passes(bus, "aw"), bus.bvalid)
        return ~is_free | (unanswered != 0)
