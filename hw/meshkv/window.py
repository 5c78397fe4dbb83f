"""A tile's SRAM window onto its share of the cache."""

from amaranth import Assert, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.logic import count_up_or_down, following, named, ram_depth
from kvloom.hw.meshkv.streams import bare_words
from kvloom.spec.accelerator import AcceleratorParams


class Window(wiring.Component):
    """A ring in one two-port RAM, so one chunk refills while another streams out.

    It has room for all the ``chunks`` that its owner reads at once, so the memory is never stalled.
    Latency: two cycles from ``refill`` to ``words``.
    """

    refill: Strobe
    words: stream.Interface

    def __init__(self, params: AcceleratorParams, chunks: int) -> None:
        self.params, self.chunks = params, chunks
        refill = strobe(word=params.word_bits)
        super().__init__({"refill": In(refill), "words": Out(bare_words(params))})

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        size = self.chunks * p.chunk_size
        held = Signal(range(size + 1))
        take = named(m, "take", (held != 0) & (self.words.ready | ~self.words.valid))
        count_up_or_down(m, held, self.refill.valid, take)
        with m.If(self.refill.valid):
            m.d.sync += Assert(held < size, "more words came than were read")

        m.submodules.held_words = ring = Memory(shape=p.word_bits, depth=ram_depth(size), init=[])
        write, read = ring.write_port(), ring.read_port()
        newest, oldest = (Signal.like(write.addr, name=name) for name in ("newest", "oldest"))
        m.d.comb += [
            write.en.eq(self.refill.valid),
            write.addr.eq(newest),
            write.data.eq(self.refill.payload.word),
            read.en.eq(take),
            read.addr.eq(oldest),
            self.words.p.word.eq(read.data),
        ]
        with m.If(self.refill.valid):
            m.d.sync += newest.eq(following(newest, ring.depth))
        with m.If(take):
            m.d.sync += [self.words.valid.eq(1), oldest.eq(following(oldest, ring.depth))]
        with m.Elif(self.words.ready):
            m.d.sync += self.words.valid.eq(0)
        return m
