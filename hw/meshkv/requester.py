"""Fetching chunks against reserved space."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import fires, handshake, layout, view
from kvloom.hw.logic import choose, following, index_of, lowest, named
from kvloom.hw.meshkv.streams import chunk_words, flit_arrival, flit_offer, tile_bit
from kvloom.spec.fabric import FETCH_FIELDS, KV_DATA, KV_FETCH, FabricParams
from kvloom.spec.fields import bits_for


class Requester(wiring.Component):
    """Turns requests for chunks into their words, each once and in the order asked.

    A request reserves a slot before its fetch leaves, so data never waits in the network. With
    multicast on, a request for a chunk that already has a slot shares it and fetches nothing. A
    slot takes only the very flit that it needs next; any other is a duplicate, and is discarded.

    Latency: two cycles from a flit's arrival to `response`, which sustains a word a cycle.

    Ports:
        tile: This tile's number.
        request: A chunk, its home, the number of tiles that will ask for it at about this time,
            and a `note` that comes back with its words.
        offer, arrival: Fetches to the router, and flits from it; all but KV data are ignored.
        discarded: The data flit that arrives now is a duplicate.
        busy: Some request is not yet answered in full.
    """

    tile: Signal
    request: Any
    response: Any
    offer: Any
    arrival: Any
    discarded: Signal
    busy: Signal

    def __init__(self, params: FabricParams, note_bits: int) -> None:
        self.params = params
        nodes, address = params.mesh.nodes, layout(params.address_fields)
        request = handshake(
            address=address, home=bits_for(nodes), group=range(nodes + 1), note=note_bits
        )
        super().__init__(
            {
                "tile": In(bits_for(nodes)),
                "request": In(request),
                "response": Out(chunk_words(params, note=note_bits)),
                "offer": Out(flit_offer(params)),
                "arrival": In(flit_arrival(params)),
                "discarded": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, p, request, response = Module(), self.params, self.request, self.response
        slots, address = range(p.slots), request.address.as_value()
        names = [Signal.like(address, name=f"address{i}") for i in slots]
        received = [Signal(range(p.chunk_size + 1), name=f"received{i}") for i in slots]
        users = [Signal(range(p.slots + 1), name=f"users{i}") for i in slots]
        live = named(m, "live", Cat(count != 0 for count in users))
        entry = data.StructLayout({"slot": bits_for(p.slots), "note": len(request.note)})
        m.submodules.order = order = SyncFIFO(width=entry.size, depth=p.slots)
        depth = max(2, p.slots) << len(response.index)
        m.submodules.words = words = Memory(shape=p.payload_bits, depth=depth, init=[])

        # The order queue has as many places as there are slots, so room in it means a free slot.
        same = live & Cat(name == address for name in names) if p.multicast else Const(0, p.slots)
        same = named(m, "same", same)
        chosen = named(m, "chosen", Mux(same.any(), same, lowest(~live)))
        fetch = named(m, "fetch", fires(request) & ~same.any())
        m.d.comb += [
            request.ready.eq(order.w_rdy & ~self.offer.valid),
            order.w_en.eq(fires(request)),
            order.w_data.eq(Cat(index_of(chosen), request.note)),
        ]
        self._fetch(m, fetch)

        tag = view(p.tag_fields, self.arrival.flit.tag)
        arrives = named(m, "arrives", self.arrival.valid & (tag.kind == KV_DATA))
        needs = Cat((names[i] == tag.address) & (received[i] == tag.index) for i in slots)
        filled = named(m, "filled", lowest(named(m, "needs", Mux(arrives, live & needs, 0))))
        write = words.write_port()
        m.d.comb += [
            write.en.eq(filled.any()),
            write.addr.eq(Cat(tag.index, index_of(filled))),
            write.data.eq(self.arrival.flit.payload),
            self.discarded.eq(arrives & ~filled.any()),
        ]

        head, position = entry(order.r_data), Signal.like(response.index, name="position")
        has_word = order.r_rdy & (choose(head.slot, received) > position)
        take = named(m, "take", has_word & (response.ready | ~response.valid))
        read = words.read_port()
        m.d.comb += [
            read.en.eq(take),
            read.addr.eq(Cat(position, head.slot)),
            response.word.eq(read.data),
            order.r_en.eq(take & (position == p.chunk_size - 1)),
            self.busy.eq(order.r_rdy | response.valid | self.offer.valid),
        ]
        with m.If(take):
            m.d.sync += [
                response.valid.eq(1),
                response.address.eq(choose(head.slot, names)),
                response.index.eq(position),
                response.note.eq(head.note),
                position.eq(following(position, p.chunk_size)),
            ]
        with m.Elif(response.ready):
            m.d.sync += response.valid.eq(0)

        for i in slots:
            finished = order.r_en & (head.slot == i)
            m.d.sync += users[i].eq(users[i] + (fires(request) & chosen[i]) - finished)
            with m.If(fetch & chosen[i]):
                m.d.sync += [names[i].eq(address), received[i].eq(0)]
            with m.Elif(filled[i]):
                m.d.sync += received[i].eq(received[i] + 1)
        return m

    def _fetch(self, m: Module, fetch: Signal) -> None:
        p, request, flit = self.params, self.request, self.offer.flit
        tag: Any = Signal(layout(p.tag_fields), name="fetch_tag", init={"kind": KV_FETCH})
        body: Any = Signal(layout(FETCH_FIELDS), name="fetch_body")
        home = Signal.like(request.home, name="fetch_home")
        with m.If(fetch):
            m.d.sync += [
                self.offer.valid.eq(1),
                tag.address.eq(request.address),
                body.source.eq(self.tile),
                body.group.eq(request.group),
                home.eq(request.home),
            ]
        with m.Elif(self.offer.ready):
            m.d.sync += self.offer.valid.eq(0)
        m.d.comb += [
            flit.payload.eq(body),
            flit.tag.eq(tag),
            flit.dests.eq(tile_bit(home, p.mesh.nodes)),
            flit.vn.eq(p.fetch_vn),
            flit.tail.eq(1),
        ]
