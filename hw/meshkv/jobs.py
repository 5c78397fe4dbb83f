"""The jobs that wait at a home."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.fp.pipeline import delayed
from kvloom.hw.interfaces import Strobe, fires, strobe
from kvloom.hw.layouts import Spread, fill
from kvloom.hw.logic import exceeds, first_of, index_of, named, one_hot
from kvloom.hw.meshkv.flits import address_layout
from kvloom.hw.queue import Queue
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import bits_for, shift_of


def fetch_layout(params: FabricParams) -> Spread:
    nodes = params.mesh.nodes
    return Spread(address=address_layout(params), source=bits_for(nodes), group=range(nodes + 1))


def job_layout(params: FabricParams) -> Spread:
    return Spread(address=address_layout(params), dests=params.mesh.nodes)


class Jobs(wiring.Component):
    """A fetch joins a waiting job for the same chunk, or opens one.

    A job is ripe once it has been held for the window and the control cycles and all its sharers
    have asked, or it has waited too long for them. Ripe jobs queue, still open to fetches.

    A new job waits for no one if a later chunk of the same slice is waiting already: its tile has
    fallen behind its group, and can catch up only while the others wait and it does not.

    A fetch is *matched* against every job a cycle after it is taken, *placed* in the next, and
    *recorded* in the one after. Each of the wide vectors here has a bit for each place.

    Ports:
        fetch: Taken while a place is sure to be free for it.
        merged: The fetch that is being recorded has joined a job.
        may_start, started: Ask for the first ripe job, and get it three cycles later.
    """

    fetch: stream.Interface
    merged: Signal
    may_start: Signal
    started: Strobe

    def __init__(self, params: FabricParams) -> None:
        self.params = params
        super().__init__(
            {
                "fetch": In(stream.Signature(fetch_layout(params))),
                "merged": Out(1),
                "may_start": In(1),
                "started": Out(strobe(**job_layout(params).members)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, places = Module(), self.params, self.params.job_places
        m.submodules.ripe = ripe = Queue(Spread(place=bits_for(places)), depth=places)
        m.submodules.places = jobs = Memory(shape=job_layout(p), depth=max(2, places), init=[])
        unused = Signal(places, init=(1 << places) - 1)
        ages = self._ages(m, unused)

        taken = named(m, "taken", fires(self.fetch))
        matching = delayed(m, taken, 1, name="matching", reset=True)
        placing = delayed(m, matching, 1, name="placing", reset=True)
        matched = delayed(m, self.fetch.payload, 1, name="matched")
        closes, closed_place = self._start(m, ripe.o, jobs)
        promised = Signal(range(places + 1))
        m.d.sync += promised.eq(promised + taken - self.merged - closes)
        m.d.comb += self.fetch.ready.eq(promised != places)

        free = Signal(bits_for(places), name="free_place", reset_less=True)
        claimed = named(m, "claimed", Mux(placing, one_hot(free, places), 0))
        m.d.sync += free.eq(first_of(m, "next_free", unused & ~claimed))

        soon_unused = Signal(places)
        same, later = self._match(m, matched.address, soon_unused)
        open_ = ~unused
        if p.coalescing == "window":
            open_ &= ~self._reached(m, "too_old", ages, p.coalescing_cycles - 1, unused)
        same = named(m, "same", same & open_)
        joins = named(m, "joins", same.any())
        closing = named(m, "closing", Mux(closes, one_hot(closed_place, places), 0))
        m.d.comb += soon_unused.eq(unused & ~Mux(joins, 0, claimed) | closing)
        m.d.sync += [unused.eq(soon_unused), self.merged.eq(placing & joins)]

        place = Signal.like(free, name="recorded_place")
        behind = Signal(reset_less=True)
        m.d.sync += [place.eq(Mux(joins, index_of(same), free)), behind.eq((later & ~unused).any())]
        recording = delayed(m, placing, 1, name="recording", reset=True)
        recorded = Signal(fetch_layout(p))  # Its reset keeps it out of a slow shift register.
        m.d.sync += recorded.eq(delayed(m, matched, 1, name="placed"))
        all_asked = self._record(m, jobs, recording, recorded, place, behind)
        self._ripen(m, ripe.i, unused, ages, all_asked)
        return m

    def _ages(self, m: Module, unused: Signal) -> list[Signal]:
        """They may wrap round, as ``_reached`` remembers."""
        oldest = max(self.params.patience_cycles, self.params.coalescing_cycles)
        ages = [
            Signal(range(oldest + 1), name=f"age{i}", reset_less=True) for i in range(len(unused))
        ]
        m.d.sync += [age.eq(Mux(unused[i], 0, age + 1)) for i, age in enumerate(ages)]
        return ages

    def _reached(
        self,
        m: Module,
        name: str,
        ages: list[Signal],
        limit: int,
        unused: Signal,
        more: Value | int = 0,
    ) -> Value:
        """The jobs that have been ``limit`` cycles old, or in ``more``, before this cycle."""
        if limit < 0:
            return Const(-1, len(ages))
        # A count that rises from zero first has all of a number's ones when it is that number.
        ones = [place for place in range(limit.bit_length()) if limit >> place & 1]
        now = Cat(Cat(age[place] for place in ones).all() for age in ages)
        reached = Signal(len(ages), name=name, reset_less=True)
        m.d.sync += reached.eq((reached | now | more) & ~unused)
        return reached & ~unused

    def _match(self, m: Module, wanted: data.View, soon_unused: Signal) -> tuple[Value, Value]:
        """Returns, a cycle later, the places of the same chunk and of later ones of its slice.

        An unused place copies each address that passes, so it has its job's before it is chosen.
        """
        p, address = self.params, wanted.as_value()
        if not p.multicast:
            return Const(0, p.job_places), Const(0, p.job_places)
        at = shift_of(p.address_fields, "kv_head")  # From here up, an address names a slice.
        slice_ = named(m, "fetch_slice", address[at:])
        turn = named(m, "fetch_turn", Cat(wanted.is_v, wanted.chunk))  # V follows its K.
        same, later = (Signal(p.job_places, name=n, reset_less=True) for n in ("equal", "later"))
        for i in range(p.job_places):
            its_slice = Signal(len(slice_), name=f"slice{i}", reset_less=True)
            its_turn = Signal(len(turn), name=f"turn{i}", reset_less=True)
            with m.If(soon_unused[i]):
                m.d.sync += [its_slice.eq(slice_), its_turn.eq(turn)]
            in_slice = named(m, f"in_slice{i}", its_slice == slice_)
            m.d.sync += same[i].eq(in_slice & (its_turn == turn))
            m.d.sync += later[i].eq(in_slice & exceeds(its_turn, turn))
        return same, later

    def _record(
        self, m: Module, jobs: Memory, valid: Value, fetch: data.View, place: Signal, behind: Signal
    ) -> Value:
        """Returns, a cycle later, the job for which no more sharers are expected."""
        p, nodes = self.params, self.params.mesh.nodes
        lookup, update = jobs.read_port(domain="comb"), jobs.write_port()
        dests = named(m, "asker", one_hot(fetch.source, nodes))
        if p.multicast:
            dests = named(m, "askers", dests | Mux(self.merged, lookup.data.dests, 0))
        m.d.comb += [lookup.addr.eq(place), update.addr.eq(place), update.en.eq(valid)]
        m.d.comb += fill(update.data, fetch, dests=dests)

        m.submodules.missing = counts = Memory(shape=len(fetch.group), depth=jobs.depth, init=[])
        read, write = counts.read_port(domain="comb"), counts.write_port()
        expected = named(m, "expected", Mux(self.merged, read.data, Mux(behind, 1, fetch.group)))
        m.d.comb += [read.addr.eq(place), write.addr.eq(place), write.en.eq(valid)]
        m.d.comb += write.data.eq(expected - 1)  # Once it has wrapped round, it no longer matters.
        is_last = delayed(m, valid & (expected[1:] == 0), 1, name="last_sharer", reset=True)
        last_place = delayed(m, place, 1, name="last_place")
        return named(m, "all_asked", Mux(is_last, one_hot(last_place, p.job_places), 0))

    def _ripen(
        self, m: Module, ripe: stream.Interface, unused: Signal, ages: list[Signal], asked: Value
    ) -> None:
        """One job in two cycles joins the queue, the lowest that is due."""
        p = self.params
        held = self._reached(m, "held", ages, p.hold_cycles, unused)
        complete = self._reached(m, "complete", ages, p.patience_cycles, unused, asked)
        queued, due = Signal(len(unused), reset_less=True, name="queued"), Signal(len(unused))
        ripening = Mux(ripe.valid, one_hot(ripe.p.place, len(unused)), 0)
        soon_queued = named(m, "soon_queued", queued | ripening)
        m.d.sync += [
            queued.eq(soon_queued & ~unused),
            due.eq(complete & held & ~soon_queued),
            ripe.valid.eq(due.any() & ~ripe.valid),
            ripe.p.place.eq(first_of(m, "first_due", due)),
        ]

    def _start(self, m: Module, ripe: stream.Interface, jobs: Memory) -> tuple[Value, Value]:
        """Returns when a job closes, and its place. It is read once its last fetch is recorded."""
        closes, settles = Signal(name="closes"), Signal()
        place = Signal(len(ripe.p.place), name="starting_place")
        lookup = jobs.read_port(domain="comb")
        m.d.comb += [
            ripe.ready.eq(self.may_start & ~closes & ~settles & ~self.started.valid),
            lookup.addr.eq(place),
            self.started.payload.eq(lookup.data),
        ]
        starts = named(m, "starts", fires(ripe))
        m.d.sync += [closes.eq(starts), settles.eq(closes), self.started.valid.eq(settles)]
        with m.If(starts):
            m.d.sync += place.eq(ripe.p.place)
        return closes, place
