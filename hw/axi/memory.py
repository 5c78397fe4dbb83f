"""A tile's memory port as an AXI4 manager."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.buses import ADDRESS_BITS, INCR, Axi, axi, isolate, passes
from kvloom.hw.axi.registers import Registers
from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import expose, fires, relay
from kvloom.hw.logic import choose, following, named
from kvloom.hw.meshkv.streams import MemoryReads, memory_reads, written_word
from kvloom.spec.axi import (
    MAX_BURST,
    MAX_WRITES,
    MODIFIABLE,
    PAGE_BYTES,
    bus_bytes,
    chunk_bytes,
    word_stride,
)
from kvloom.spec.fabric import FabricParams

_PAGE_BITS = PAGE_BYTES.bit_length() - 1


def memory_bus(params: FabricParams, *, writes: bool) -> wiring.Signature:
    return axi(bus_bytes(params.port_bits), writes=writes)


class MemoryPort(wiring.Component):
    """Reads a chunk in bursts that stay within a 4 KiB page, and writes single words.

    AXI keeps no order between reads and writes, so a read waits until every earlier write has been
    answered. Reads sustain a beat a cycle, and a write takes two cycles more than its beats.

    A word that is wider than the bus is several beats, lowest first. The port of an accelerator,
    which `writes`, ignores `memory_data_ready`, as its tile takes every word.

    Ports:
        page: The cache's address, in pages.
        writing: Some write has not been answered.
        read_error, write_error: High for a cycle after a response that is not OKAY.
    """

    page: Signal
    memory: MemoryReads
    write: stream.Interface
    bus: Axi
    writing: Signal
    read_error: Signal
    write_error: Signal

    def __init__(self, params: FabricParams, *, writes: bool) -> None:
        self.params, self.writes = params, writes
        self.beat = bus_bytes(params.port_bits)
        self.word_beats = word_stride(params) // self.beat
        members = {
            "page": In(ADDRESS_BITS - _PAGE_BITS),
            "memory": In(memory_reads(params)),
            "bus": Out(memory_bus(params, writes=writes)),
            "read_error": Out(1),
        }
        if writes:
            members |= {
                "write": In(stream.Signature(written_word(params))),
                "writing": Out(1),
                "write_error": Out(1),
            }
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for channel in ("ar", "aw") if self.writes else ("ar",):
            fixed = {"size": self.beat.bit_length() - 1, "burst": INCR, "cache": MODIFIABLE}
            m.d.comb += [getattr(self.bus, channel + name).eq(v) for name, v in fixed.items()]
        self._read(m, self.writing if self.writes else Const(0))
        if self.writes:
            self._write(m)
        return m

    def _placed(self, offset: Value) -> Value:
        return offset + Cat(Const(0, _PAGE_BITS), self.page)

    def _offset(self, address: data.View, index: Value) -> Value:
        within = Cat(Const(0, word_stride(self.params).bit_length() - 1), index)
        spare = Const(0, chunk_bytes(self.params).bit_length() - 1 - len(within))
        return Cat(within, spare, address)

    def _read(self, m: Module, held: Value) -> None:
        p, bus, read, words = self.params, self.bus, self.memory.read, self.memory.data
        beats, longest = p.chunk_size * self.word_beats, min(MAX_BURST, PAGE_BYTES // self.beat)
        bursts = -(-beats // longest)
        burst = Signal(range(bursts)) if bursts > 1 else Const(0, 0)
        last = burst == bursts - 1
        m.d.comb += read.ready.eq(~bus.arvalid & ~held)
        start = self._offset(read.p.address, Const(0, 0))
        burst_taken = named(m, "burst_taken", passes(bus, "ar"))
        with m.If(named(m, "read_taken", fires(read))):
            m.d.sync += [bus.arvalid.eq(1), bus.araddr.eq(self._placed(start))]
        with m.If(burst_taken):
            m.d.sync += bus.arvalid.eq(~last)
            if bursts > 1:
                m.d.sync += [burst.eq(following(burst, bursts))]
                m.d.sync += bus.araddr.eq(bus.araddr + longest * self.beat)
        m.d.comb += bus.arlen.eq(Mux(last, (beats - 1) % longest, longest - 1))
        m.d.sync += self.read_error.eq(bus.rvalid & bus.rresp[1])
        if self.writes:
            self._gather(m, words)
        else:
            queue = isolate(m, "words", words.payload.shape())
            m.d.comb += [
                queue.i.valid.eq(bus.rvalid),
                queue.i.p.word.eq(bus.rdata),
                bus.rready.eq(queue.i.ready),
            ]
            relay(m, queue.o, words)

    def _gather(self, m: Module, words: stream.Interface) -> None:
        bus, beat = self.bus, Signal(range(self.word_beats), name="read_beat")
        word = Signal(self.word_beats * len(bus.rdata), name="read_word", reset_less=True)
        m.d.comb += [bus.rready.eq(1), words.p.word.eq(word)]
        m.d.sync += words.valid.eq(bus.rvalid & (beat == self.word_beats - 1))
        with m.If(bus.rvalid):
            m.d.sync += word.eq(Cat(word[len(bus.rdata) :], bus.rdata))
            m.d.sync += beat.eq(following(beat, self.word_beats))

    def _write(self, m: Module) -> None:
        bus, write = self.bus, self.write
        unanswered, beat = Signal(range(MAX_WRITES + 1)), Signal(range(self.word_beats))
        wanted = self._offset(write.p.address, write.p.index)
        placing, offset = Signal(), Signal(len(wanted), name="write_offset", reset_less=True)
        word = Signal(len(write.p.word), name="written_word", reset_less=True)
        m.d.comb += [
            write.ready.eq(~placing & ~bus.awvalid & ~bus.wvalid & (unanswered != MAX_WRITES)),
            self.writing.eq(unanswered != 0),
            bus.awlen.eq(self.word_beats - 1),
            bus.wlast.eq(beat == self.word_beats - 1),
            bus.wdata.eq(choose(beat, _split(word, self.word_beats))),
            bus.wstrb.eq(-1),
            bus.bready.eq(1),
        ]
        with m.If(bus.awready):
            m.d.sync += bus.awvalid.eq(0)
        with m.If(named(m, "beat_written", passes(bus, "w"))):
            m.d.sync += [bus.wvalid.eq(~bus.wlast), beat.eq(following(beat, self.word_beats))]
        taken = named(m, "write_taken", fires(write))
        m.d.sync += placing.eq(taken)
        with m.If(taken):
            m.d.sync += [offset.eq(wanted), word.eq(write.p.word)]
        with m.If(placing):
            m.d.sync += [bus.awvalid.eq(1), bus.awaddr.eq(self._placed(offset)), bus.wvalid.eq(1)]
        if self.params.scale_words:
            strobes = Signal(len(write.p.bytes), reset_less=True)
            m.d.comb += bus.wstrb.eq(choose(beat, _split(strobes, self.word_beats)))
            with m.If(taken):
                m.d.sync += strobes.eq(write.p.bytes)
        m.d.sync += [
            unanswered.eq(unanswered + taken - bus.bvalid),
            self.write_error.eq(bus.bvalid & bus.bresp[1]),
        ]


def _split(value: Value, parts: int) -> list[Value]:
    return [value.word_select(n, len(value) // parts) for n in range(parts)]


def add_memory_ports(
    m: Module,
    top: wiring.Component,
    params: FabricParams,
    registers: Registers,
    name: str,
    *,
    writes: bool,
) -> list[MemoryPort]:
    """One port for each of ``top``'s buses ``m_axi_tileN``; the caller joins them to the tiles."""
    ports = [MemoryPort(params, writes=writes) for _ in range(params.mesh.nodes)]
    for node, port in enumerate(ports):
        m.submodules[f"memory{node}"] = Shared(f"{name}_axi_memory", port)
        expose(m, getattr(top, f"m_axi_tile{node}"), port.bus)
        m.d.comb += [
            port.page.eq(Cat(registers["base_low"], registers["base_high"])[_PAGE_BITS:]),
            registers["reads"][node].eq(fires(port.memory.read)),
        ]
    return ports
