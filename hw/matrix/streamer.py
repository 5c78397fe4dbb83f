"""Asking the memory for a task's weights."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from kvloom.hw.interfaces import Strobe, fires, strobe
from kvloom.hw.logic import count_up_or_down, named
from kvloom.hw.matrix.ports import PLACE_WORD, weight_reads
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.matrix import BURST_WORDS, PANEL_BITS, PANEL_PLACES, matrix_shape


class Streamer(wiring.Component):
    """Reserves a place for each panel's sums before it asks for that panel's words.

    No word then ever waits, so the lanes need no buffer before them.

    Ports:
        task: Begin. `panel_words` holds still until the task ends.
        word_comes, panel_leaves: A word has come from the memory; and a place is free again.
    """

    task: Strobe
    panel_words: Signal
    read: stream.Interface
    word_comes: Signal
    panel_leaves: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.most_awaited = matrix_shape(params).most_awaited
        super().__init__(
            {
                "task": In(strobe(burst=PLACE_WORD["burst"].width, panels=PANEL_BITS)),
                "panel_words": In(PLACE_WORD["panel_words"].width),
                "read": weight_reads(params).members["read"],
                "word_comes": In(1),
                "panel_leaves": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, read, low = Module(), self.read, exact_log2(BURST_WORDS)
        unreserved, allowed = (
            Signal(PANEL_BITS, name="unreserved"),
            Signal(len(self.panel_words) + 1),
        )
        places, awaited = (
            Signal(range(PANEL_PLACES + 1), name="places"),
            Signal(range(self.most_awaited + 1)),
        )
        has_panels = named(m, "has_panels", unreserved.any())
        has_burst = named(m, "has_burst", allowed[low:].any())
        reserves = named(m, "reserves", has_panels & ~has_burst & (places != PANEL_PLACES))
        may_ask = named(m, "may_ask", ~read.valid & (awaited <= self.most_awaited - BURST_WORDS))
        asks = named(m, "asks", may_ask & (has_burst | ~has_panels & allowed[:low].any()))
        asked = named(m, "asked", fires(read))

        count_up_or_down(m, places, reserves, self.panel_leaves)
        m.d.sync += awaited.eq(awaited + Mux(asked, read.p.words, 0) - self.word_comes)
        with m.If(reserves):
            m.d.sync += [
                allowed.eq(allowed[:low] + self.panel_words),
                unreserved.eq(unreserved - 1),
            ]
        with m.If(asks):
            m.d.sync += [read.valid.eq(1), read.p.words.eq(Mux(has_burst, BURST_WORDS, allowed))]
            m.d.sync += allowed.eq(Mux(has_burst, allowed - BURST_WORDS, 0))
        with m.If(asked):
            m.d.sync += [read.valid.eq(0), read.p.burst.eq(read.p.burst + 1)]
        with m.If(self.task.valid):
            m.d.sync += read.p.burst.eq(self.task.payload.burst)
            m.d.sync += unreserved.eq(self.task.payload.panels)
        return m
