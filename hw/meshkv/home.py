"""Mare's home node: it merges fetches into jobs and multicasts each job's chunk."""

from typing import Any

from amaranth import Assert, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import fires, layout, view
from kvloom.hw.logic import following, index_of, lowest, named
from kvloom.hw.meshkv.streams import flit_arrival, flit_offer, memory_reads, tile_bit
from kvloom.spec.fabric import FETCH_FIELDS, KV_DATA, KV_FETCH, FabricParams
from kvloom.spec.fields import bits_for, shift_of, width_of


class Home(wiring.Component):
    """Serves the chunks that this tile holds.

    A fetch joins a waiting job for the same chunk, or opens one. A job is ripe once the window
    and the control cycles have passed and all its sharers have asked, or it has waited too long
    for them. Ripe jobs queue, still open to fetches, and start in turn by reading their chunk.

    A new job waits for no one if a later chunk of the same slice is waiting already: its tile has
    fallen behind its group, and can catch up only while the others wait and it does not.

    Ports:
        arrival: Flits from the router; all but fetches are ignored.
        has_room: A fetch may arrive in the next cycle.
        memory: Where chunks are read.
        offer: The data, as single flits for all who asked.
        resend: Send the flit that leaves now once more, to test duplicate suppression.
        merged: The fetch that arrives now joins a job.
    """

    arrival: Any
    has_room: Signal
    memory: Any
    offer: Any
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

    def elaborate(self, platform: Any) -> Module:
        m, p = Module(), self.params
        sending = data.StructLayout({"address": width_of(p.address_fields), "dests": p.mesh.nodes})
        job = data.StructLayout({"sending": sending, "missing": range(p.mesh.nodes + 1)})
        m.submodules.jobs = jobs = Memory(shape=job, depth=max(2, p.job_places), init=[])
        m.submodules.ripe = ripe = SyncFIFO(width=bits_for(p.job_places), depth=p.job_places)
        m.submodules.started = started = SyncFIFO(width=sending.size, depth=p.reads)

        read, first = self.memory.read, jobs.read_port(domain="comb")
        start = named(m, "start", ripe.r_rdy & started.w_rdy & ~read.valid)
        m.d.comb += [
            first.addr.eq(ripe.r_data),
            ripe.r_en.eq(start),
            started.w_en.eq(start),
            started.w_data.eq(first.data.sending),
        ]
        with m.If(start):
            m.d.sync += [read.valid.eq(1), read.address.eq(first.data.sending.address)]
        with m.Elif(read.ready):
            m.d.sync += read.valid.eq(0)

        self._gather(m, jobs, ripe, named(m, "starting", (start << ripe.r_data)[: p.job_places]))
        self._send(m, started, sending(started.r_data))
        return m

    def _gather(self, m: Module, jobs: Any, ripe: Any, starting: Value) -> None:
        p, flit = self.params, self.arrival.flit
        tag = view(p.tag_fields, flit.tag)
        fetch = view(FETCH_FIELDS, flit.payload)
        arrives = named(m, "arrives", self.arrival.valid & (tag.kind == KV_FETCH))

        live, queued, complete = (
            Signal(p.job_places, name=n) for n in ("live", "queued", "complete")
        )
        ages = [Signal(range(p.patience_cycles + 1), name=f"age{i}") for i in range(p.job_places)]
        names = [Signal.like(tag.address, name=f"address{i}") for i in range(p.job_places)]
        open_ = live & ~starting if p.multicast else Const(0, p.job_places)
        if p.coalescing == "window":
            open_ &= Cat(age < p.coalescing_cycles for age in ages)
        same = named(m, "same", open_ & Cat(name == tag.address for name in names))
        free = named(m, "free", lowest(~live))
        m.d.comb += self.merged.eq(arrives & same.any())
        m.d.comb += self.has_room.eq(Mux(arrives, (~live & ~free).any(), free.any()))
        with m.If(arrives):
            m.d.sync += Assert(free.any(), "a fetch arrived at a full home")

        chosen = named(m, "chosen", Mux(same.any(), same, free))
        before, after = jobs.read_port(domain="comb"), jobs.write_port()
        at = shift_of(p.address_fields, "kv_head")
        later = Cat((n[at:] == tag.address[at:]) & (n[:at] > tag.address[:at]) for n in names)
        sharers = Mux(named(m, "behind", (live & ~starting & later).any()), 1, fetch.group)
        expected = named(m, "expected", Mux(same.any(), before.data.missing, sharers))
        asker = tile_bit(fetch.source[: bits_for(p.mesh.nodes)], p.mesh.nodes)
        m.d.comb += [
            before.addr.eq(index_of(same)),
            after.addr.eq(index_of(chosen)),
            after.en.eq(arrives),
            after.data.sending.address.eq(tag.address),
            after.data.sending.dests.eq(asker | Mux(same.any(), before.data.sending.dests, 0)),
            after.data.missing.eq(Mux(expected > 1, expected - 1, 0)),
        ]

        opened = named(m, "opened", Mux(arrives & ~same.any(), free, 0))
        due = Cat(
            (age == p.patience_cycles) | complete[i] & (age >= p.hold_cycles)
            for i, age in enumerate(ages)
        )
        ripening = named(m, "ripening", lowest(named(m, "due", live & ~queued & due)))
        m.d.comb += [ripe.w_en.eq(ripening.any()), ripe.w_data.eq(index_of(ripening))]
        m.d.sync += [live.eq(live & ~starting | opened), queued.eq(queued & ~starting | ripening)]
        with m.If(arrives):
            m.d.sync += complete.eq(Mux(expected > 1, complete & ~chosen, complete | chosen))
        for i, (age, name) in enumerate(zip(ages, names, strict=True)):
            with m.If(opened[i]):
                m.d.sync += [age.eq(0), name.eq(tag.address)]
            with m.Elif(age != p.patience_cycles):
                m.d.sync += age.eq(age + 1)

    def _send(self, m: Module, started: Any, job: Any) -> None:
        p, words, flit = self.params, self.memory.data, self.offer.flit
        tag: Any = Signal(layout(p.tag_fields))
        index, number = Signal.like(tag.index, name="index"), Signal.like(tag.job, name="number")
        m.d.comb += [
            tag.eq(Cat(Const(KV_DATA, len(tag.kind)), index, job.address, number)),
            self.offer.valid.eq(words.valid),
            words.ready.eq(self.offer.ready & ~self.resend),
            flit.payload.eq(words.word),
            flit.tag.eq(tag),
            flit.dests.eq(job.dests),
            Cat(flit.vn, flit.tail, flit.dedup).eq(0b111),
        ]
        with m.If(fires(words)):
            m.d.sync += Assert(started.r_rdy, "memory returned a word that was not asked for")
            m.d.sync += index.eq(following(index, p.chunk_size))
            with m.If(index == p.chunk_size - 1):
                m.d.comb += started.r_en.eq(1)
                m.d.sync += number.eq(number + 1)
