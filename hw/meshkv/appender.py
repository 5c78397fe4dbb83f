"""Turning the host's 16-bit K and V into the words that the cache stores, if those differ."""

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.attention.quantiser import Quantiser
from kvloom.hw.interfaces import fires
from kvloom.hw.layouts import Spread
from kvloom.hw.logic import choose, following, named
from kvloom.hw.meshkv.streams import chunk_word, written_word
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.elements import SCALE
from kvloom.spec.kv import OPERAND_BITS
from kvloom.spec.quantiser import GROUP_PIECES, PIECE_ELEMENTS, QuantiserParams


def appended_flit(params: AcceleratorParams) -> Spread:
    return Spread(**{**chunk_word(params).members, "word": params.payload_bits})


class Appender(wiring.Component):
    """Stores one *run* at a time: a word of elements, or the words of one group.

    Four operands a cycle pass the quantiser or, in a 16-bit cache, a flit a cycle is gathered.
    Then the words are written, and then their scales, into part of one of the chunk's scale words.

    Ports:
        operands: Flits in order. `index` counts the chunk's words of elements only.
        write: To the tile's memory.
        stored: Once a run has been written, high for as many cycles as it had flits.
    """

    operands: stream.Interface
    write: stream.Interface
    stored: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        super().__init__(
            {
                "operands": In(stream.Signature(appended_flit(params))),
                "write": Out(stream.Signature(written_word(params))),
                "stored": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        piece_operands = PIECE_ELEMENTS if p.quantises else p.flit_operands
        pieces = p.run_words * p.word_elements // piece_operands
        fed, collected = (Signal(range(pieces + 1), name=name) for name in ("fed", "collected"))
        index = Signal.like(self.write.p.index, name="first_index")

        flit, width = self.operands.payload, piece_operands * OPERAND_BITS
        in_flit = [flit.word.word_select(n, width) for n in range(p.payload_bits // width)]
        place = Signal(range(max(2, len(in_flit))))
        feeds = named(m, "feeds", self.operands.valid & (fed != pieces))
        m.d.comb += self.operands.ready.eq(feeds & (place == len(in_flit) - 1))
        with m.If(feeds):
            m.d.sync += [fed.eq(fed + 1), place.eq(following(place, len(in_flit)))]
            with m.If(fed == 0):
                m.d.sync += [self.write.p.address.eq(flit.address), index.eq(flit.index)]

        comes, piece, scale = feeds, choose(place, in_flit), Const(0)
        if p.quantises:
            m.submodules.quantiser = quantiser = Quantiser(p.part(QuantiserParams))
            given, stored = quantiser.given, quantiser.stored
            m.d.comb += [given.valid.eq(feeds), given.payload.operands.eq(piece)]
            comes, piece = stored.valid, stored.payload.elements
            scale = stored.payload.scale if p.element.scaled else scale
        elements = Signal(p.run_words * p.word_bits, reset_less=True)
        with m.If(comes):
            m.d.sync += collected.eq(collected + 1)
            m.d.sync += elements.eq(Cat(elements[len(piece) :], piece))

        writes = p.run_words + p.element.scaled
        sent, credits = Signal(range(writes + 1), name="sent"), Signal(range(p.run_flits))
        words = [elements.word_select(n, p.word_bits) for n in range(p.run_words)]
        m.d.comb += [
            self.write.valid.eq((collected == pieces) & (sent != writes)),
            self.write.p.index.eq(p.scale_words + index + sent),
            self.write.p.word.eq(choose(sent, words)),
            self.stored.eq(sent == writes),
        ]
        if p.element.scaled:
            starts_group = comes & (collected[: exact_log2(GROUP_PIECES)] == 0)
            scales = Signal(p.word_scales * SCALE.width, reset_less=True)
            with m.If(starts_group):
                m.d.sync += scales.eq(Cat(scales[SCALE.width :], scale))
            m.d.comb += self.write.p.bytes.eq(-1)
            with m.If(sent == p.run_words):
                self._write_scales(m, scales, index)
        with m.If(fires(self.write)):
            m.d.sync += sent.eq(sent + 1)
        with m.If(self.stored):
            m.d.sync += credits.eq(following(credits, p.run_flits))
            with m.If(credits == p.run_flits - 1):
                m.d.sync += [fed.eq(0), collected.eq(0), sent.eq(0)]
        return m

    def _write_scales(self, m: Module, scales: Signal, index: Signal) -> None:
        """Every place in the word gets a copy, and ``bytes`` picks the run's own."""
        p = self.params
        run, places = index >> exact_log2(p.run_words), p.word_bits // len(scales)
        own = Cat(run[: exact_log2(places)] == Const(n) for n in range(places))
        m.d.comb += [
            self.write.p.index.eq(run >> exact_log2(places)),
            self.write.p.word.eq(scales.replicate(places)),
            self.write.p.bytes.eq(Cat(bit.replicate(len(scales) // 8) for bit in own)),
        ]
