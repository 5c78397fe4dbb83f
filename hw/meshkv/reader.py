"""Reading a tile's own chunks, with no network on the way."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import fires, relay
from kvloom.hw.layouts import Spread
from kvloom.hw.logic import count_up_or_down, following, named
from kvloom.hw.meshkv.streams import TileReads, chunk_addresses, tile_memory_reads
from kvloom.hw.meshkv.window import Window
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for


class Reader(wiring.Component):
    """Under `near`, this stands for the requester, the home and the network between them.

    A request reserves room in the window until its last word has left.

    Ports:
        request, response: Chunks, and their words in the order asked.
        memory: Where chunks are read.
        busy: Some request is not yet answered in full.
    """

    request: stream.Interface
    response: stream.Interface
    memory: TileReads
    busy: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        word = Spread(index=bits_for(params.chunk_size), word=params.word_bits)
        super().__init__(
            {
                "request": In(chunk_addresses(params)),
                "response": Out(stream.Signature(word)),
                "memory": Out(tile_memory_reads(params)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, read = Module(), self.params, self.memory.read
        m.submodules.window = window = Window(p, p.slots)
        wiring.connect(m, wiring.flipped(self.memory.data), window.refill)
        reserved, index = (
            Signal(range(p.slots + 1), name="reserved"),
            Signal(bits_for(p.chunk_size)),
        )
        m.d.comb += self.request.ready.eq(~read.valid & (reserved != p.slots))
        m.d.comb += self.busy.eq(reserved != 0)
        asked = named(m, "asked", fires(self.request))
        with m.If(asked):
            m.d.sync += [read.valid.eq(1), read.p.address.eq(self.request.p.address)]
        with m.Elif(read.ready):
            m.d.sync += read.valid.eq(0)

        relay(m, window.words, self.response, index=index)
        leaves = named(m, "word_leaves", fires(self.response))
        with m.If(leaves):
            m.d.sync += index.eq(following(index, p.chunk_size))
        answered = named(m, "answered", leaves & (index == p.chunk_size - 1))
        count_up_or_down(m, reserved, asked, answered)
        return m
