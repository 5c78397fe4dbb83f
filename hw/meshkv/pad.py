"""Pad, the part of a tile that attends: prefetch, multiply and online softmax, overlapped."""

from amaranth import Assert, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.mac import Mac
from kvloom.hw.interfaces import Strobe, fires, relay
from kvloom.hw.layouts import fill, packed, unpacked
from kvloom.hw.logic import choose, named, one_hot
from kvloom.hw.meshkv.flits import (
    DESCRIPTOR_TAG,
    KIND,
    PART_TAG,
    QUERY_TAG,
    RETURN,
    TASK,
    TASK_WORDS,
    flit_layouts,
)
from kvloom.hw.meshkv.reader import Reader
from kvloom.hw.meshkv.requester import Requester
from kvloom.hw.meshkv.sieve import Sieve
from kvloom.hw.meshkv.streams import (
    TileReads,
    chunk_word,
    flit_arrival,
    flit_offer,
    tile_memory_reads,
)
from kvloom.hw.meshkv.takv import swap_signature
from kvloom.hw.meshkv.walker import Walker
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import FlitKind
from kvloom.spec.fields import bits_for


class Pad(wiring.Component):
    """Runs one task at a time: fetches its K and V ahead, attends, and sends a part for each head.

    The FIFO between the network and the MAC array holds `fifo_flits` words, by default a round
    trip across the mesh plus a chunk, which is what a word a cycle needs. Whatever has `valid` and
    `ready` passes in a cycle in which both are high.

    Under `near` it reads its own tile's memory, and has `memory` in place of `fetch`.

    Ports:
        tile: This tile's number.
        arrival: Flits from the router: queries, then a task's two descriptor flits, then KV data.
        fetch, part: Flits for the router. A part is a packet of several flits on network 0.
        copy: The words of a task that copies a block; only with `swaps`.
        memory_read, memory_data: Answer each read with the chunk's words, in order, no sooner than
            the next cycle. They are always taken.
        commit: A swap for this tile's TaKV table.
        done: High for a cycle when a task has ended, so that the next may be sent.
    """

    tile: Signal
    arrival: Strobe
    fetch: stream.Interface
    part: stream.Interface
    copy: stream.Interface
    memory: TileReads
    commit: Strobe
    done: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.carried_layouts = params, flit_layouts(params)
        reads = {"memory": Out(tile_memory_reads(params))}
        supply = {"fetch": Out(flit_offer(params))} if params.moves_kv else reads
        copy = {"copy": Out(stream.Signature(chunk_word(params)))} if params.swaps else {}
        super().__init__(
            {
                "tile": In(bits_for(params.mesh.nodes)),
                "arrival": In(flit_arrival(params)),
                **supply,
                "part": Out(flit_offer(params)),
                **copy,
                "commit": In(swap_signature(params)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        m.submodules.walker = walker = Walker(p)
        m.submodules.sieve = sieve = Sieve(p)
        m.submodules.mac = mac = Mac(p)
        wiring.connect(m, wiring.flipped(self.commit), walker.commit)

        kind = Signal(KIND, name="arrival_kind")
        m.d.comb += kind.eq(self.arrival.payload.flit.tag)
        arrives = {
            each: named(m, f"{each.name.lower()}_arrives", self.arrival.valid & (kind == each))
            for each in (FlitKind.DESCRIPTOR, FlitKind.QUERY)
        }
        active = Signal()
        task = self._take_task(m, arrives[FlitKind.DESCRIPTOR], active, walker.start, mac.scale)
        copies = named(m, "copies", task.copy if p.swaps else Const(0))
        m.d.comb += [walker.tile.eq(self.tile), walker.descriptor.eq(task)]
        supply = self._supply(m, walker.request, task)
        words = supply.response
        m.d.comb += [
            sieve.descriptor.eq(task),
            sieve.asked.valid.eq(fires(walker.request)),
            *fill(sieve.asked.payload, walker.request.payload),
            sieve.words.valid.eq(words.valid & ~copies),
            *fill(sieve.words.payload, words.payload),
            words.ready.eq(sieve.words.ready),
        ]
        wiring.connect(m, sieve.beat, mac.beat)
        if p.swaps:
            m.d.comb += [self.copy.valid.eq(words.valid & copies), self.copy.p.eq(words.payload)]
            with m.If(copies):
                m.d.comb += [words.ready.eq(self.copy.ready), sieve.asked.valid.eq(0)]

        fetched = Signal()
        returns = self._load_queries(m, arrives[FlitKind.QUERY], mac.query)
        last_part_sent = self._send_parts(m, task, fetched & ~copies, returns, mac)
        ends = named(m, "task_ends", last_part_sent | fetched & copies)
        m.d.sync += fetched.eq(active & ~walker.walking & ~supply.busy & ~sieve.beat.valid & ~ends)
        m.d.sync += self.done.eq(ends)
        with m.If(ends):
            m.d.sync += active.eq(0)
        return m

    def _take_task(
        self, m: Module, arrives: Signal, active: Signal, begin: Signal, scale: data.View
    ) -> data.View:
        """Keep a descriptor's two words. The second begins the task."""
        flit = self.arrival.payload.flit
        tag = unpacked(m, "descriptor_tag", DESCRIPTOR_TAG, flit.tag)
        words = [Signal(word, name=f"task{i}") for i, word in enumerate(TASK_WORDS)]
        m.d.comb += begin.eq(arrives & tag.second)
        with m.If(arrives):
            m.d.sync += Assert(~active, "a task arrived at a busy tile")
        with m.If(arrives & ~tag.second):
            m.d.sync += words[0].eq(flit.payload)
            m.d.sync += scale.eq(Mux(tag.scale == 0, self.params.score_factor, tag.scale))
        with m.If(begin):
            m.d.sync += [words[1].eq(flit.payload), active.eq(1)]
        return TASK(Cat(words))

    def _supply(self, m: Module, requests: stream.Interface, task: data.View) -> Requester | Reader:
        """The block that answers the walker's requests with words."""
        if not self.params.moves_kv:
            m.submodules.reader = reader = Reader(self.params)
            wiring.connect(m, reader.memory, wiring.flipped(self.memory))
            relay(m, requests, reader.request)
            return reader
        # A walk names no chunk twice, so there is nothing to share.
        m.submodules.requester = requester = Requester(self.params, shares=False)
        wiring.connect(m, wiring.flipped(self.arrival), requester.arrival)
        wiring.connect(m, requester.offer, wiring.flipped(self.fetch))
        relay(m, requests, requester.request, group=task.group)
        m.d.comb += requester.tile.eq(self.tile)
        return requester

    def _load_queries(self, m: Module, arrives: Signal, query: Strobe) -> list[data.View]:
        """Pass query words to the MAC array. Returns where each context's part is to go."""
        flit = self.arrival.payload.flit
        tag = unpacked(m, "query_tag", QUERY_TAG, flit.tag)
        m.d.comb += [query.valid.eq(arrives), *fill(query.payload, tag, word=flit.payload)]
        returns = [Signal(RETURN, name=f"return{i}") for i in range(self.params.contexts)]
        for context, entry in enumerate(returns):
            with m.If(arrives & (tag.context == context)):
                m.d.sync += fill(entry, tag)
        return returns

    def _send_parts(
        self, m: Module, task: data.View, finishing: Value, returns: list[data.View], mac: Mac
    ) -> Value:
        """Flush each context in turn, and send its part. High as the last part leaves."""
        p, part = self.params, mac.part
        context = Signal(bits_for(p.contexts), name="closing_context")
        flushed = Signal()
        m.d.comb += [mac.flush.valid.eq(finishing & ~flushed), mac.flush.p.context.eq(context)]
        with m.If(fires(mac.flush)):
            m.d.sync += flushed.eq(1)

        target = Signal(RETURN, reset_less=True)
        m.d.sync += target.eq(choose(context, [each.as_value() for each in returns]))
        m.d.comb += [self.part.valid.eq(part.valid), part.ready.eq(self.part.ready)]
        m.d.comb += fill(
            self.part.p.flit,
            payload=part.p.word,
            tag=packed(m, "part_tag", PART_TAG, target, kind=FlitKind.PART),
            dests=one_hot(target.root, p.mesh.nodes),
            vn=0,
            tail=part.p.last,
            dedup=0,
        )
        sent = named(m, "part_sent", fires(part) & part.p.last)
        last = named(m, "at_last_context", context == task.last_context)
        with m.If(sent):
            m.d.sync += [flushed.eq(0), context.eq(Mux(last, 0, context + 1))]
        return sent & last
