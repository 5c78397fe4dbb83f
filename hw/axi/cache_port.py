"""A tile's share of the paged cache, behind an AXI4 manager."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.axi.buses import PAGE_NUMBER_BITS, Axi, address_in, describe_bursts, passes
from kvloom.hw.axi.memory import ask_for_chunk, memory_bus
from kvloom.hw.axi.pager import Pager, frame_bits, table_ports
from kvloom.hw.interfaces import Strobe, fires
from kvloom.hw.logic import choose, count_up_or_down, following, named
from kvloom.hw.meshkv.tile import TileMemory, memory_ports
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import MAX_WRITES, bus_bytes, chunk_bytes, word_stride
from kvloom.spec.meshkv_axi import most_reads
from kvloom.spec.paging import PAGER_CYCLES


class CachePort(wiring.Component):
    """Reads chunks in bursts that stay within a 4 KiB page, and writes single words.

    One request at a time passes the pager, and is on the bus five cycles after it was taken. AXI
    keeps no order between reads and writes, so a read waits until every earlier write has been
    answered. A word that is wider than the bus is several beats, lowest first.

    Ports:
        page: The share's address, in pages.
        mapped, guest, frames: The pager's.
        stop: Take no more requests, and forget the swaps.
        reading, writing: Some read, or some write, is not yet answered in full.
        read_error, write_error: High for a cycle after a response that is not OKAY.
        unmapped: Likewise after a request for a block with no frame. Such a write is dropped.
    """

    memory: TileMemory
    bus: Axi
    page: Signal
    mapped: Strobe
    guest: Strobe
    frames: Signal
    stop: Signal
    reading: Signal
    writing: Signal
    read_error: Signal
    write_error: Signal
    unmapped: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.beat = params, bus_bytes(params.port_bits)
        self.word_beats = word_stride(params) // self.beat
        flags = ("reading", "writing", "read_error", "write_error", "unmapped")
        super().__init__(
            {
                "memory": memory_ports(params)["memory"].flip(),
                "bus": Out(memory_bus(params, writes=True)),
                "page": In(PAGE_NUMBER_BITS),
                **{name: member.flip() for name, member in table_ports(params).items()},
                "frames": In(frame_bits(params)),
                "stop": In(1),
                **dict.fromkeys(flags, Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, bus = Module(), self.params, self.bus
        read, write = self.memory.read, self.memory.write
        describe_bursts(m, bus, self.beat, "ar", "aw")
        m.submodules.pager = pager = Pager(p)
        wiring.connect(m, wiring.flipped(self.mapped), pager.mapped)
        wiring.connect(m, wiring.flipped(self.guest), pager.guest)

        placing, is_write, write_waits = (
            Signal(PAGER_CYCLES + 1, name="placing"),
            Signal(name="is_write"),
            Signal(name="write_waits"),
        )
        index = Signal(len(write.p.index), name="word_index", reset_less=True)
        address = Signal.like(read.p.address, name="held_address", reset_less=True)
        unanswered = Signal(range(MAX_WRITES + 1))
        bursts = Signal(range(most_reads(p) + 1), name="open_bursts")
        idle = named(m, "idle", ~Cat(placing, bus.arvalid, bus.awvalid, bus.wvalid).any())
        m.d.comb += [
            pager.address.eq(address),
            pager.frames.eq(self.frames),
            pager.forget.eq(self.stop & idle),
            write.ready.eq(idle & ~self.stop & write_waits & (unanswered != MAX_WRITES)),
            read.ready.eq(idle & ~self.stop & ~write_waits & (unanswered == 0)),
            self.reading.eq(~idle | (bursts != 0)),
            self.writing.eq(placing.any() & is_write | (unanswered != 0)),
        ]
        m.d.sync += [
            placing.eq(Cat(fires(read) | fires(write), placing)),
            write_waits.eq(write.valid),
        ]
        with m.If(idle):
            m.d.sync += [
                is_write.eq(write_waits),
                address.eq(Mux(write_waits, write.p.address, read.p.address)),
                index.eq(Mux(write_waits, write.p.index, 0)),
            ]

        in_chunk = Cat(Const(0, exact_log2(word_stride(p))), index, Const(0, 1))
        chunk = Cat(address.chunk[: exact_log2(p.chunks)], address.is_v, pager.head)
        offset = Cat(in_chunk[: exact_log2(chunk_bytes(p))], chunk)
        place = named(m, "place", address_in(self.page, offset)[: len(bus.araddr)])
        reads = named(m, "read_placed", placing[-1] & ~is_write)
        writes = named(m, "write_placed", placing[-1] & is_write & ~pager.unmapped)
        m.d.sync += self.unmapped.eq(placing[-1] & pager.unmapped)
        ask_for_chunk(m, bus, p, reads, place)
        count_up_or_down(m, bursts, passes(bus, "ar"), bus.rvalid & bus.rlast)
        self._gather(m)
        self._write(m, write, idle, writes, place)
        count_up_or_down(m, unanswered, writes, bus.bvalid)
        return m

    def _gather(self, m: Module) -> None:
        bus, words = self.bus, self.memory.data
        beat = Signal(range(self.word_beats), name="read_beat")
        word = Signal(self.word_beats * len(bus.rdata), name="read_word", reset_less=True)
        m.d.comb += [bus.rready.eq(1), words.payload.word.eq(word)]
        m.d.sync += words.valid.eq(bus.rvalid & (beat == self.word_beats - 1))
        m.d.sync += self.read_error.eq(bus.rvalid & bus.rresp[1])
        with m.If(bus.rvalid):
            m.d.sync += word.eq(Cat(word[len(bus.rdata) :], bus.rdata))
            m.d.sync += beat.eq(following(beat, self.word_beats))

    def _write(
        self, m: Module, write: stream.Interface, idle: Value, start: Value, place: Value
    ) -> None:
        bus, beat = self.bus, Signal(range(self.word_beats), name="write_beat")
        word = Signal(len(write.p.word), name="written_word", reset_less=True)
        m.d.comb += [
            bus.awlen.eq(self.word_beats - 1),
            bus.wlast.eq(beat == self.word_beats - 1),
            bus.wdata.eq(choose(beat, _split(word, self.word_beats))),
            bus.wstrb.eq(-1),
            bus.bready.eq(1),
        ]
        with m.If(idle):
            m.d.sync += word.eq(write.p.word)
        if self.params.scale_words:
            strobes = Signal(len(write.p.bytes), reset_less=True)
            m.d.comb += bus.wstrb.eq(choose(beat, _split(strobes, self.word_beats)))
            with m.If(idle):
                m.d.sync += strobes.eq(write.p.bytes)
        with m.If(bus.awready):
            m.d.sync += bus.awvalid.eq(0)
        with m.If(named(m, "beat_written", passes(bus, "w"))):
            m.d.sync += [bus.wvalid.eq(~bus.wlast), beat.eq(following(beat, self.word_beats))]
        with m.If(start):
            m.d.sync += [bus.awvalid.eq(1), bus.awaddr.eq(place), bus.wvalid.eq(1)]
        m.d.sync += self.write_error.eq(bus.bvalid & bus.bresp[1])


def _split(value: Value, parts: int) -> list[Value]:
    return [value.word_select(n, len(value) // parts) for n in range(parts)]
