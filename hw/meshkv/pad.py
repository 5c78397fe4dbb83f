"""Pad: prefetch, multiply and online softmax, overlapped."""

from typing import Any

from amaranth import Assert, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import fires, layout, view
from kvloom.hw.logic import choose, named
from kvloom.hw.meshkv.mac import Mac
from kvloom.hw.meshkv.requester import Requester
from kvloom.hw.meshkv.streams import chunk_words, flit_arrival, flit_offer, hear, tile_bit
from kvloom.hw.meshkv.takv import swap_signature
from kvloom.hw.meshkv.walker import TASK, Walker
from kvloom.spec.accelerator import (
    DESCRIPTOR_TAG,
    PART_TAG,
    QUERY_TAG,
    TASK_WORDS,
    AcceleratorParams,
)
from kvloom.spec.fabric import DESCRIPTOR, PART, QUERY
from kvloom.spec.fields import bits_for, width_of


class Pad(wiring.Component):
    """Runs one task at a time: fetches its K and V ahead, attends, and sends a part for each head.

    The FIFO between the network and the MAC array holds `fifo_flits` words, by default a round
    trip across the mesh plus a chunk, which is what a word a cycle needs. Whatever has `valid` and
    `ready` passes in a cycle in which both are high.

    Ports:
        tile: This tile's number.
        arrival: Flits from the router: queries, then a task's two descriptor flits, then KV data.
        fetch, part: Flits for the router. A part is a packet of several flits on network 0.
        copy: The words of a task that copies a block.
        commit: A swap for this tile's TaKV table.
        done: High for a cycle when a task has ended, so that the next may be sent.
    """

    tile: Signal
    arrival: Any
    fetch: Any
    part: Any
    copy: Any
    commit: Any
    done: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        super().__init__(
            {
                "tile": In(bits_for(params.mesh.nodes)),
                "arrival": In(flit_arrival(params)),
                "fetch": Out(flit_offer(params)),
                "part": Out(flit_offer(params)),
                "copy": Out(chunk_words(params)),
                "commit": In(swap_signature(params)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, p, flit = Module(), self.params, self.arrival.flit
        m.submodules.walker = walker = Walker(p)
        m.submodules.requester = requester = Requester(p, note_bits=bits_for(p.contexts))
        m.submodules.mac = mac = Mac(p)
        wiring.connect(m, wiring.flipped(self.commit), walker.commit)
        wiring.connect(m, requester.offer, wiring.flipped(self.fetch))
        hear(m, requester.arrival, self.arrival)

        words = [Signal(width_of(fields), name=f"task{i}") for i, fields in enumerate(TASK_WORDS)]
        task, tag = TASK(Cat(words)), view(DESCRIPTOR_TAG, flit.tag)
        active = Signal()
        with m.If(self.arrival.valid & (tag.kind == DESCRIPTOR)):
            m.d.sync += Assert(~active, "a task arrived at a busy tile")
            with m.If(tag.second):
                m.d.comb += walker.begin.eq(1)
                m.d.sync += [words[1].eq(flit.payload), active.eq(1)]
            with m.Else():
                m.d.sync += words[0].eq(flit.payload)

        wanted, asked = walker.request, requester.request
        m.d.comb += [
            walker.tile.eq(self.tile),
            walker.task.eq(task),
            requester.tile.eq(self.tile),
            asked.valid.eq(wanted.valid),
            asked.address.eq(wanted.address),
            asked.home.eq(wanted.home),
            asked.group.eq(task.group),
            asked.note.eq(wanted.context),
            wanted.ready.eq(asked.ready),
        ]
        self._feed(m, task, requester.response, mac.beat)

        fetched = named(m, "fetched", active & ~walker.walking & ~requester.busy)
        ends = self._send_parts(m, task, fetched & ~task.copy, mac) | fetched & task.copy
        m.d.sync += self.done.eq(ends)
        with m.If(ends):
            m.d.sync += active.eq(0)
        return m

    def _feed(self, m: Module, task: Any, word: Any, beat: Any) -> None:
        """Whole chunks arrive; what lies outside the task's tokens or KV head goes no further."""
        place = word.address
        at_first = (place.segment == task.first_segment) & (place.chunk == task.first_chunk)
        at_last = (place.segment == task.last_segment) & (place.chunk == task.last_chunk)
        outside = at_first & (word.index < task.first_index) | at_last & (
            word.index > task.last_index
        )
        used = named(m, "used", ~task.copy & (place.kv_head == task.kv_head) & ~outside)
        m.d.comb += [
            beat.valid.eq(word.valid & used),
            beat.payload.context.eq(word.note),
            beat.payload.is_v.eq(place.is_v),
            beat.payload.word.eq(word.word),
            self.copy.valid.eq(word.valid & task.copy),
            self.copy.address.eq(place),
            self.copy.index.eq(word.index),
            self.copy.word.eq(word.word),
            word.ready.eq(Mux(task.copy, self.copy.ready, beat.ready | ~used)),
        ]

    def _send_parts(self, m: Module, task: Any, finishing: Any, mac: Any) -> Any:
        """Load queries; at the end flush each context in turn. High as the last part leaves."""
        p, flit = self.params, self.arrival.flit
        query = view(QUERY_TAG, flit.tag)
        returns = [Signal(layout(QUERY_TAG[1:4]), name=f"return{i}") for i in range(p.contexts)]
        m.d.comb += [
            mac.query.valid.eq(self.arrival.valid & (query.kind == QUERY)),
            mac.query.context.eq(query.context),
            mac.query.index.eq(query.index),
            mac.query.word.eq(flit.payload),
        ]
        for context, entry in enumerate(returns):
            with m.If(mac.query.valid & (query.context == context)):
                m.d.sync += entry.eq(Cat(query.slot, query.parts, query.root))

        context = Signal(bits_for(p.contexts))
        flushed = Signal()
        m.d.comb += [
            mac.flush.valid.eq(finishing & ~flushed),
            mac.flush.payload.context.eq(context),
        ]
        with m.If(fires(mac.flush)):
            m.d.sync += flushed.eq(1)

        out, part = self.part.flit, mac.part
        tag: Any = Signal(layout(PART_TAG), name="part_tag", init={"kind": PART})
        target: Any = Signal(layout(QUERY_TAG[1:4]))
        m.d.comb += [
            target.eq(choose(context, [entry.as_value() for entry in returns])),
            tag.slot.eq(target.slot),
            tag.parts.eq(target.parts),
            self.part.valid.eq(part.valid),
            part.ready.eq(self.part.ready),
            out.payload.eq(part.payload.word),
            out.tag.eq(tag),
            out.dests.eq(tile_bit(target.root, p.mesh.nodes)),
            out.tail.eq(part.payload.last),
        ]
        sent, last = fires(part) & part.payload.last, context == task.last_context
        with m.If(sent):
            m.d.sync += [flushed.eq(0), context.eq(Mux(last, 0, context + 1))]
        return sent & last
