"""A home: it merges fetches into jobs and multicasts each job's chunk."""

from amaranth import Assert, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe, fires
from kvloom.hw.layouts import fill, packed, unpacked
from kvloom.hw.logic import count_up_or_down, following, named
from kvloom.hw.meshkv.flits import FETCH, chunk_tag
from kvloom.hw.meshkv.jobs import Jobs, fetch_layout, job_layout
from kvloom.hw.meshkv.streams import MemoryReads, flit_arrival, flit_offer, memory_reads
from kvloom.hw.queue import Queue
from kvloom.spec.fabric import INBOX_MARGIN, FabricParams, FlitKind


class Home(wiring.Component):
    """Serves the chunks that this tile holds.

    Fetches pass through an inbox and merge into jobs. Ripe jobs start in turn by reading their
    chunk, at most `reads` at once.

    Ports:
        arrival: Flits from the router; all but fetches are ignored.
        has_room: Fetches may arrive for two more cycles.
        memory: Where chunks are read.
        offer: The data, as single flits for all who asked.
        resend: Send the flit that leaves now once more, to test duplicate suppression.
        merged: A fetch has joined a job.
    """

    arrival: Strobe
    has_room: Signal
    memory: MemoryReads
    offer: stream.Interface
    resend: Signal
    merged: Signal

    def __init__(self, params: FabricParams) -> None:
        self.params = params
        super().__init__(
            {
                "arrival": In(flit_arrival(params)),
                "has_room": Out(1),
                "memory": Out(memory_reads(params)),
                "offer": Out(flit_offer(params)),
                "resend": In(1),
                "merged": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, flit, read = Module(), self.params, self.arrival.payload.flit, self.memory.read
        m.submodules.inbox = inbox = Queue(fetch_layout(p), depth=p.inbox_fetches)
        m.submodules.jobs = jobs = Jobs(p)
        m.submodules.started = started = Queue(job_layout(p), depth=p.reads)
        tag = unpacked(m, "fetch_tag", chunk_tag(p), flit.tag)
        fetch = unpacked(m, "fetch", FETCH, flit.payload)
        reading = Signal(range(p.reads + 1))
        wiring.connect(m, inbox.o, jobs.fetch)
        m.d.comb += [
            inbox.i.valid.eq(self.arrival.valid & (tag.kind == FlitKind.KV_FETCH)),
            *fill(inbox.i.payload, fetch, address=tag.address),
            self.has_room.eq(inbox.level <= inbox.depth - INBOX_MARGIN),
            self.merged.eq(jobs.merged),
            jobs.may_start.eq(~read.valid & (reading != p.reads)),
            started.i.valid.eq(jobs.started.valid),
            started.i.payload.eq(jobs.started.payload),
        ]
        with m.If(inbox.i.valid):
            m.d.sync += Assert(inbox.i.ready, "a fetch arrived at a full home")
        with m.If(jobs.started.valid):
            m.d.sync += [read.valid.eq(1), read.p.address.eq(jobs.started.payload.address)]
        with m.Elif(read.ready):
            m.d.sync += read.valid.eq(0)
        count_up_or_down(m, reading, jobs.started.valid, self._send(m, started.o))
        return m

    def _send(self, m: Module, started: stream.Interface) -> Signal:
        """Send the memory's words, which are the oldest started job's. High at its last."""
        p, words, fields = self.params, self.memory.data, chunk_tag(self.params)
        sending, job = (
            Signal(name="sending"),
            Signal(job_layout(p), name="sent_job", reset_less=True),
        )
        index = Signal(fields["index"].shape, name="word_index")
        number = Signal(fields["job"].shape, name="job_number")
        tag = packed(m, "data_tag", fields, job, kind=FlitKind.KV_DATA, index=index, job=number)
        flit = {"payload": words.p.word, "tag": tag, "dests": job.dests}
        sent = named(m, "word_sent", fires(words))
        ends = named(m, "chunk_sent", sent & (index == p.chunk_size - 1))
        m.d.comb += [
            self.offer.valid.eq(words.valid),
            *fill(self.offer.p.flit, **flit, vn=1, tail=1, dedup=1),
            words.ready.eq(self.offer.ready & ~self.resend),
            started.ready.eq(ends | ~sending),
        ]
        with m.If(started.ready):
            m.d.sync += [sending.eq(started.valid), job.eq(started.payload)]
        with m.If(sent):
            m.d.sync += Assert(sending, "memory returned a word that was not asked for")
            m.d.sync += index.eq(following(index, p.chunk_size))
        with m.If(ends):
            m.d.sync += number.eq(number + 1)
        return ends
