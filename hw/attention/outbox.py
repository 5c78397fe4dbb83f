"""A vector on its way out of the datapath."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe, fires, strobe
from kvloom.hw.layouts import Spread
from kvloom.hw.logic import following, named


class Outbox(wiring.Component):
    """Gathers pieces into words and holds them all, so that no pipeline ever has to stall.

    Latency: a word can leave two cycles after its last piece.

    Ports:
        header: The first word, if the vector has one. It comes before the pieces.
        piece: Lowest first.
        start: Offer the words from the next cycle on. Each must be in by the time its turn comes.
    """

    header: Strobe
    piece: Strobe
    start: Signal
    words: stream.Interface

    def __init__(self, *, word_bits: int, piece_bits: int, words: int, header_bits: int) -> None:
        self.depth = words
        super().__init__(
            {
                "header": In(strobe(bits=header_bits)),
                "piece": In(strobe(bits=piece_bits)),
                "start": In(1),
                "words": Out(stream.Signature(Spread(word=word_bits, last=1))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, piece = Module(), self.piece.payload.bits
        gathered = Signal(len(self.words.p.word), reset_less=True)
        pieces = len(gathered) // len(piece)
        place = Signal(range(max(2, pieces)))
        whole = Signal()
        m.d.sync += whole.eq(self.header.valid | self.piece.valid & (place == pieces - 1))
        with m.If(self.header.valid):
            m.d.sync += gathered.eq(self.header.payload.bits)
        with m.Elif(self.piece.valid):
            m.d.sync += gathered.eq(Cat(gathered[len(piece) :], piece))
            m.d.sync += place.eq(following(place, pieces))

        depth = max(2, self.depth)
        m.submodules.held = held = Memory(shape=len(gathered), depth=depth, init=[])
        write, read = held.write_port(), held.read_port(domain="comb")
        filled, sent = Signal(range(depth), name="filled"), Signal(range(depth))
        m.d.comb += [
            write.en.eq(whole),
            write.addr.eq(filled),
            write.data.eq(gathered),
            read.addr.eq(sent),
            self.words.p.word.eq(read.data),
            self.words.p.last.eq(sent == self.depth - 1),
        ]
        with m.If(whole):
            m.d.sync += filled.eq(following(filled, self.depth))
        with m.If(named(m, "leaves", fires(self.words))):
            m.d.sync += sent.eq(following(sent, self.depth))
            m.d.sync += self.words.valid.eq(~self.words.p.last)
        with m.If(self.start):
            m.d.sync += self.words.valid.eq(1)
        return m
