"""A tile's weights, which it reads over the same AXI4 bus as its cache."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.axi.buses import PAGE_NUMBER_BITS, Axi, address_in, passes
from kvloom.hw.axi.memory import memory_bus
from kvloom.hw.interfaces import expose, fires
from kvloom.hw.logic import count_up_or_down, named
from kvloom.hw.matrix.ports import WeightReads, weight_reads
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.matrix import BURST_WORDS, matrix_shape
from kvloom.spec.meshkv_axi import most_reads

_SHARED = ("arvalid", "arready", "araddr", "arlen", "rvalid")


class WeightPort(wiring.Component):
    """Stands between a tile's cache port and its bus, and adds the reads of the weights.

    One of the two has the read channels at a time. It keeps them until all its bursts are answered,
    so no beat needs a label. A program never reads both at once.

    Ports:
        page: The address of the model's part of the share, in pages.
        stop: Take no more requests.
        reading: Some read of weights is not yet answered in full.
        read_error: High for a cycle after a response that is not OKAY.
    """

    weights: WeightReads
    cache: Axi
    bus: Axi
    page: Signal
    stop: Signal
    reading: Signal
    read_error: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, bus = params, memory_bus(params, writes=True)
        super().__init__(
            {
                "weights": In(weight_reads(params)),
                "cache": In(bus),
                "bus": Out(bus),
                "page": In(PAGE_NUMBER_BITS),
                "stop": In(1),
                **dict.fromkeys(("reading", "read_error"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, bus, cache, read = Module(), self.params, self.bus, self.cache, self.weights.read
        expose(m, bus, cache, only=[name for name in bus.signature.members if name not in _SHARED])
        has_bus, waiting = Signal(name="weights_have_bus"), Signal(name="burst_waits")
        address = Signal.like(bus.araddr, name="burst_address", reset_less=True)
        length = Signal(range(BURST_WORDS), name="burst_length", reset_less=True)
        bursts = Signal(range(matrix_shape(p).most_awaited + most_reads(p)), name="open_bursts")
        count_up_or_down(m, bursts, passes(bus, "ar"), bus.rvalid & bus.rlast)
        with m.If(~bus.arvalid & (bursts == 0)):
            m.d.sync += has_bus.eq(waiting)

        with m.If(has_bus & bus.arready):
            m.d.sync += waiting.eq(0)
        with m.If(named(m, "burst_taken", fires(read))):
            offset = Cat(Const(0, exact_log2(BURST_WORDS * p.memory_bits // 8)), read.p.burst)
            m.d.sync += [waiting.eq(1), address.eq(address_in(self.page, offset))]
            m.d.sync += length.eq(read.p.words - 1)
        m.d.comb += [
            read.ready.eq(~waiting & ~self.stop),
            bus.arvalid.eq(Mux(has_bus, waiting, cache.arvalid)),
            bus.araddr.eq(Mux(has_bus, address, cache.araddr)),
            bus.arlen.eq(Mux(has_bus, length, cache.arlen)),
            cache.arready.eq(bus.arready & ~has_bus),
            cache.rvalid.eq(bus.rvalid & ~has_bus),
            self.reading.eq(waiting | has_bus),
        ]
        word = Signal.like(bus.rdata, name="weight_word", reset_less=True)
        m.d.comb += self.weights.data.payload.word.eq(word)
        m.d.sync += [word.eq(bus.rdata), self.weights.data.valid.eq(bus.rvalid & has_bus)]
        m.d.sync += self.read_error.eq(bus.rvalid & has_bus & bus.rresp[1])
        return m
