"""Where operations come from: a list in memory, or a stream."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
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
    passes,
)
from kvloom.hw.logic import named
from kvloom.hw.queue import Queue
from kvloom.spec.operations import COUNT_BITS, LIST_BURST


class Intake(wiring.Component):
    """Queues the beats of operations.

    A burst is asked for only when the queue has room for it, so the list never holds up a bus
    that it shares with the tiles.

    Ports:
        start, page, length: Read this many beats from that page on.
        listing: Beats come from `bus`, and none is taken from `commands`.
        discard: Read no further, and throw away whatever comes.
        empty: No beat is queued, on its way, or still to be read.
        error: High for a cycle after a response that is not OKAY. Its beat is dropped.
    """

    commands: AxiStream
    bus: Axi
    beats: stream.Interface
    start: Signal
    page: Signal
    length: Signal
    listing: Signal
    discard: Signal
    empty: Signal
    error: Signal

    def __init__(self, beat_bytes: int) -> None:
        self.beat_bytes = beat_bytes
        super().__init__(
            {
                "commands": In(axi_stream(beat_bytes)),
                "bus": Out(axi(beat_bytes, writes=False)),
                "beats": Out(stream.Signature(8 * beat_bytes)),
                "start": In(1),
                "page": In(PAGE_NUMBER_BITS),
                "length": In(COUNT_BITS),
                "listing": In(1),
                "discard": In(1),
                "empty": Out(1),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, bus, commands = Module(), self.bus, self.commands
        describe_bursts(m, bus, self.beat_bytes, "ar")
        m.submodules.queued = queue = Queue(len(bus.rdata), depth=2 * LIST_BURST)
        unasked, has_more, reading = (
            Signal(COUNT_BITS, name="unasked"),
            Signal(name="has_more"),
            Signal(name="reading"),
        )
        comes = named(m, "beat_comes", reading & bus.rvalid)
        m.d.comb += [
            bus.rready.eq(1),
            commands.tready.eq(~self.listing & queue.i.ready),
            queue.i.valid.eq(Mux(self.listing, comes & ~bus.rresp[1], commands.tvalid)),
            queue.i.payload.eq(Mux(self.listing, bus.rdata, commands.tdata)),
            self.beats.valid.eq(queue.o.valid),
            self.beats.payload.eq(queue.o.payload),
            queue.o.ready.eq(self.beats.ready | self.discard),
            self.empty.eq(~queue.o.valid & ~reading & ~has_more),
        ]
        m.d.sync += self.error.eq(comes & bus.rresp[1])

        is_whole = named(m, "burst_is_whole", unasked[exact_log2(LIST_BURST) :].any())
        asks = named(m, "asks", has_more & ~reading & (queue.level <= LIST_BURST))
        with m.If(named(m, "burst_taken", passes(bus, "ar"))):
            m.d.sync += [
                bus.arvalid.eq(0),
                bus.araddr.eq(bus.araddr + LIST_BURST * self.beat_bytes),
            ]
        with m.If(comes & bus.rlast):
            m.d.sync += reading.eq(0)
        with m.If(self.discard):
            m.d.sync += has_more.eq(0)
        with m.Elif(self.start):
            m.d.sync += [unasked.eq(self.length), has_more.eq(self.length != 0)]
            m.d.sync += bus.araddr.eq(address_in(self.page))
        with m.Elif(asks):
            m.d.sync += [bus.arvalid.eq(1), reading.eq(1), has_more.eq(unasked > LIST_BURST)]
            m.d.sync += unasked.eq(unasked - LIST_BURST)
            m.d.sync += bus.arlen.eq(Mux(is_whole, LIST_BURST - 1, unasked - 1))
        return m
