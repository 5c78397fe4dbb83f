"""Reading the cache's chunks over AXI4."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.axi.buses import (
    PAGE_NUMBER_BITS,
    Axi,
    address_in,
    axi,
    describe_bursts,
    isolate,
    passes,
)
from kvloom.hw.interfaces import fires, relay
from kvloom.hw.logic import following, named
from kvloom.hw.meshkv.streams import MemoryReads, memory_reads
from kvloom.spec.axi import bus_bytes, chunk_bursts, chunk_bytes
from kvloom.spec.fabric import FabricParams


def memory_bus(params: FabricParams, *, writes: bool) -> wiring.Signature:
    return axi(bus_bytes(params.port_bits), writes=writes)


def ask_for_chunk(m: Module, bus: Axi, params: FabricParams, start: Value, address: Value) -> None:
    """From the cycle after ``start``, offer the bursts of the chunk that lies at ``address``."""
    lengths = chunk_bursts(params)
    burst = Signal(range(len(lengths))) if len(lengths) > 1 else Const(0, 0)
    last, burst_taken = burst == len(lengths) - 1, named(m, "burst_taken", passes(bus, "ar"))
    m.d.comb += bus.arlen.eq(Mux(last, lengths[-1] - 1, lengths[0] - 1))
    with m.If(start):
        m.d.sync += [bus.arvalid.eq(1), bus.araddr.eq(address)]
    with m.If(burst_taken):
        m.d.sync += bus.arvalid.eq(~last)
        if len(lengths) > 1:
            m.d.sync += burst.eq(following(burst, len(lengths)))
            m.d.sync += bus.araddr.eq(bus.araddr + lengths[0] * len(bus.rdata) // 8)


class MemoryPort(wiring.Component):
    """Reads a chunk in bursts that stay within a 4 KiB page, at a beat a cycle.

    Ports:
        page: The cache's address, in pages.
        read_error: High for a cycle after a response that is not OKAY.
    """

    page: Signal
    memory: MemoryReads
    bus: Axi
    read_error: Signal

    def __init__(self, params: FabricParams) -> None:
        self.params = params
        super().__init__(
            {
                "page": In(PAGE_NUMBER_BITS),
                "memory": In(memory_reads(params)),
                "bus": Out(memory_bus(params, writes=False)),
                "read_error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, bus, read = Module(), self.params, self.bus, self.memory.read
        describe_bursts(m, bus, bus_bytes(p.port_bits), "ar")
        offset = Cat(Const(0, exact_log2(chunk_bytes(p))), read.p.address)
        ask_for_chunk(m, bus, p, named(m, "read_taken", fires(read)), address_in(self.page, offset))
        queue = isolate(m, "words", self.memory.data.payload.shape())
        m.d.comb += [
            read.ready.eq(~bus.arvalid),
            queue.i.valid.eq(bus.rvalid),
            queue.i.p.word.eq(bus.rdata),
            bus.rready.eq(queue.i.ready),
        ]
        relay(m, queue.o, self.memory.data)
        m.d.sync += self.read_error.eq(bus.rvalid & bus.rresp[1])
        return m
