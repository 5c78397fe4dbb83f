"""From whole chunks to the words that a task uses."""

from amaranth import Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.interfaces import Strobe, fires, strobe
from kvloom.hw.layouts import Spread, fill, layout
from kvloom.hw.logic import choose, named
from kvloom.hw.meshkv.flits import TASK, address_layout
from kvloom.hw.queue import Queue
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.elements import SCALE
from kvloom.spec.fields import bits_for

_NOTE = Spread(is_v=1, is_own_head=1, is_first=1, is_last=1)


class Sieve(wiring.Component):
    """Whole chunks arrive; what lies outside the task's tokens or KV head goes no further.

    A word that is used waits in a register, with its scales, for the MAC array.

    Ports:
        asked: A chunk has been asked for. Its words come later, in the order asked.
    """

    descriptor: data.View
    asked: Strobe
    words: stream.Interface
    beat: stream.Interface

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        word = Spread(index=bits_for(params.chunk_size), word=params.word_bits)
        super().__init__(
            {
                "descriptor": In(TASK),
                "asked": In(strobe(address=address_layout(params), is_first=1, is_last=1)),
                "words": In(stream.Signature(word)),
                "beat": Out(stream.Signature(layout(params.beat_fields))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, task, word = Module(), self.params, self.descriptor, self.words.payload
        m.submodules.notes = notes = Queue(_NOTE, depth=p.slots + 1)
        asked, note = self.asked.payload, notes.o.payload
        is_own_head = asked.address.kv_head == task.kv_head
        m.d.comb += [
            notes.i.valid.eq(self.asked.valid),
            *fill(notes.i.payload, asked, is_v=asked.address.is_v, is_own_head=is_own_head),
            notes.o.ready.eq(fires(self.words) & (word.index == p.chunk_size - 1)),
            self.words.ready.eq(self.beat.ready | ~self.beat.valid),
        ]

        index, scales = word.index, {}
        if count := p.scale_words:
            index = named(m, "element_index", (word.index - count)[: len(index)])
            scales["scales"] = self._keep_scales(m, index)
        first, last = (task[end][: len(index)] for end in ("first_index", "last_index"))
        early = named(m, "before_first_token", note.is_first & (index < first))
        late = named(m, "after_last_token", note.is_last & (index > last))
        used = named(m, "used", note.is_own_head & (word.index >= count) & ~early & ~late)
        held = Signal.like(self.beat.payload, name="held_beat", reset_less=True)
        m.d.comb += self.beat.payload.eq(held)
        with m.If(self.words.ready):
            m.d.sync += self.beat.valid.eq(self.words.valid & used)
            m.d.sync += fill(held, word, context=task.last_context, is_v=note.is_v, **scales)
        return m

    def _keep_scales(self, m: Module, index: Signal) -> Value:
        """A chunk's first words are its scales. Returns those of its word of elements ``index``."""
        p, words, width = self.params, self.words, self.params.word_scales * SCALE.width
        scales = Signal(p.element_words // p.run_words * width, name="scales", reset_less=True)
        for n in range(p.scale_words):
            with m.If(words.valid & (words.p.index == n)):
                m.d.sync += scales[n * p.word_bits : (n + 1) * p.word_bits].eq(words.p.word)
        each_run = [scales.word_select(n, width) for n in range(len(scales) // width)]
        return choose(index[exact_log2(p.run_words) :], each_run)
