"""Fetching chunks against reserved space."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe, fires
from kvloom.hw.layouts import Spread, fill, packed, unpacked
from kvloom.hw.logic import (
    choose,
    count_up_or_down,
    following,
    index_of,
    lowest,
    named,
    one_hot,
    ram_depth,
)
from kvloom.hw.meshkv.flits import FETCH, chunk_tag
from kvloom.hw.meshkv.streams import chunk_addresses, chunk_word, flit_arrival, flit_offer
from kvloom.hw.queue import Queue
from kvloom.spec.fabric import FabricParams, FlitKind
from kvloom.spec.fields import bits_for


class Requester(wiring.Component):
    """Turns requests for chunks into their words, each once and in the order asked.

    A request reserves a slot before its fetch leaves, so data never waits in the network. If
    it `shares`, a request for a chunk that already has a slot shares it and fetches nothing. A
    slot takes only the very flit that it needs next; any other is a duplicate, and is discarded.

    Latency: two cycles from a flit's arrival to `response`, which sustains a word a cycle.

    Ports:
        tile: This tile's number.
        request: A chunk, its home, and the number of tiles that will ask for it at about this time.
        offer, arrival: Fetches to the router, and flits from it; all but KV data are ignored.
        discarded: The data flit that arrives now is a duplicate.
        busy: Some request is not yet answered in full.
    """

    tile: Signal
    request: stream.Interface
    response: stream.Interface
    offer: stream.Interface
    arrival: Strobe
    discarded: Signal
    busy: Signal

    def __init__(self, params: FabricParams, *, shares: bool) -> None:
        self.params, self.shares = params, shares
        nodes = params.mesh.nodes
        request = chunk_addresses(params, home=bits_for(nodes), group=range(nodes + 1))
        super().__init__(
            {
                "tile": In(bits_for(nodes)),
                "request": In(request),
                "response": Out(stream.Signature(chunk_word(params))),
                "offer": Out(flit_offer(params)),
                "arrival": In(flit_arrival(params)),
                "discarded": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, request = Module(), self.params, self.request.payload
        slots, address = range(p.slots), request.address.as_value()
        names = [Signal(len(address), name=f"address{i}") for i in slots]
        received = [Signal(range(p.chunk_size + 1), name=f"received{i}") for i in slots]
        most_users = p.slots if self.shares else 1
        users = [Signal(range(most_users + 1), name=f"users{i}") for i in slots]
        live = named(m, "live", Cat(count != 0 for count in users))
        entry = Spread(slot=bits_for(p.slots))
        m.submodules.order = order = Queue(entry, depth=p.slots)
        depth = ram_depth(max(2, p.slots) << bits_for(p.chunk_size))
        m.submodules.words = words = Memory(shape=p.payload_bits, depth=depth, init=[])

        # The order queue has as many places as there are slots, so room in it means a free slot.
        same = live & Cat(name == address for name in names) if self.shares else Const(0, p.slots)
        same = named(m, "same", same)
        shares = named(m, "shares", same.any())
        free = named(m, "free", lowest(named(m, "unused", ~live)))
        chosen = named(m, "chosen", Mux(shares, same, free))
        accepted = named(m, "accepted", fires(self.request))
        fetch = named(m, "fetch", accepted & ~shares)
        m.d.comb += [
            self.request.ready.eq(order.i.ready & ~self.offer.valid),
            order.i.valid.eq(accepted),
            *fill(order.i.payload, slot=index_of(chosen)),
            self.busy.eq(order.o.valid | self.response.valid | self.offer.valid),
        ]
        self._fetch(m, fetch)
        filled = self._receive(m, words, live, names, received)
        answered = self._respond(m, words, order.o, names, received)

        joining = named(m, "joining", Mux(accepted, chosen, 0))
        opening = named(m, "opening", Mux(fetch, chosen, 0))
        leaving = named(m, "leaving", Cat(answered & (order.o.p.slot == i) for i in slots))
        for i in slots:
            count_up_or_down(m, users[i], joining[i], leaving[i])
            with m.If(opening[i]):
                m.d.sync += [names[i].eq(address), received[i].eq(0)]
            with m.Elif(filled[i]):
                m.d.sync += received[i].eq(received[i] + 1)
        return m

    def _fetch(self, m: Module, fetch: Signal) -> None:
        p, request = self.params, self.request.payload
        address = Signal(len(request.address.as_value()), name="fetch_address")
        source = Signal(len(self.tile), name="fetch_source")
        group = Signal(len(request.group), name="fetch_group")
        home = Signal(len(request.home), name="fetch_home")
        with m.If(fetch):
            m.d.sync += [
                self.offer.valid.eq(1),
                address.eq(request.address),
                source.eq(self.tile),
                group.eq(request.group),
                home.eq(request.home),
            ]
        with m.Elif(self.offer.ready):
            m.d.sync += self.offer.valid.eq(0)
        tag = {"kind": FlitKind.KV_FETCH, "address": address, "index": 0, "job": 0}
        m.d.comb += fill(
            self.offer.p.flit,
            payload=packed(m, "fetch_word", FETCH, source=source, group=group),
            tag=packed(m, "fetch_tag", chunk_tag(p), **tag),
            dests=one_hot(home, p.mesh.nodes),
            vn=p.fetch_vn,
            tail=1,
            dedup=0,
        )

    def _receive(
        self, m: Module, words: Memory, live: Signal, names: list[Signal], received: list[Signal]
    ) -> Signal:
        """Store the arriving word if a slot needs it. Returns that slot, one-hot."""
        flit = self.arrival.payload.flit
        tag = unpacked(m, "data_tag", chunk_tag(self.params), flit.tag)
        arrives = named(m, "arrives", self.arrival.valid & (tag.kind == FlitKind.KV_DATA))
        same_chunk = named(m, "same_chunk", Cat(name == tag.address.as_value() for name in names))
        next_word = named(m, "next_word", Cat(count == tag.index for count in received))
        needs = named(m, "needs", Mux(arrives, live & same_chunk & next_word, 0))
        filled = named(m, "filled", lowest(needs))
        stores, write = named(m, "stores", filled.any()), words.write_port()
        m.d.comb += [
            write.en.eq(stores),
            write.addr.eq(Cat(tag.index, named(m, "filled_slot", index_of(filled)))),
            write.data.eq(flit.payload),
            self.discarded.eq(arrives & ~stores),
        ]
        return filled

    def _respond(
        self,
        m: Module,
        words: Memory,
        order: stream.Interface,
        names: list[Signal],
        received: list[Signal],
    ) -> Signal:
        """Read out the oldest request's words as they come. High as its last is read."""
        p, response, oldest = self.params, self.response, order.payload
        position = Signal(bits_for(p.chunk_size))
        available = named(m, "words_available", choose(oldest.slot, received))
        has_word = named(m, "has_word", order.valid & (available > position))
        take = named(m, "take", has_word & (response.ready | ~response.valid))
        answered = named(m, "answered", take & (position == p.chunk_size - 1))
        read = words.read_port()
        m.d.comb += [
            read.en.eq(take),
            read.addr.eq(Cat(position, oldest.slot)),
            response.p.word.eq(read.data),
            order.ready.eq(answered),
        ]
        with m.If(take):
            m.d.sync += [
                response.valid.eq(1),
                response.p.address.eq(choose(oldest.slot, names)),
                response.p.index.eq(position),
                position.eq(following(position, p.chunk_size)),
            ]
        with m.Elif(response.ready):
            m.d.sync += response.valid.eq(0)
        return answered
