"""The five-port router."""

from amaranth import Assert, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.logic import count_up_or_down, named
from kvloom.hw.noc.arbiter import Arbiter
from kvloom.hw.noc.buffer import InputBuffer
from kvloom.hw.noc.crossbar import granted
from kvloom.hw.noc.dedup import Dedup
from kvloom.hw.noc.link import LocalPort, grid_ports, link_in, link_out, local_port
from kvloom.hw.noc.route import Position
from kvloom.spec.noc import LOCAL, PORT_NAMES, TURNS, VNS, MeshParams

PORTS = range(len(PORT_NAMES))
FEEDERS = tuple(tuple(i for i in PORTS if output in TURNS[i]) for output in PORTS)


class Router(wiring.Component):
    """An XY router with two virtual networks, wormhole unicast and single-flit multicast.

    A flit is, from its lowest bit up: `payload`, `tag`, `dests` (bit `x + width * y` for each
    destination), `vn`, `tail`, `dedup`. All flits of a packet have the same `dests` and `vn`, and
    the last has `tail` set. A packet with several destinations must be a single flit. It takes no
    output lock, waits for any that a longer packet holds, and may leave by each branch in a
    different cycle.

    Duplicates are dropped as they are injected: every copy of a tag starts at the same tile, so no
    later router could catch one that this router let through any better. Only single flits with
    `dedup` set are checked.

    Latency: two cycles from link to link, three from `inject`. Each output sustains a flit a cycle.

    Ports:
        x, y: This router's column and row; (0, 0) is the north-west corner. Hold them still.
        inject: The flit is taken when `valid` and `ready[vn]` are high. `ready` does not depend
            on `valid`. Within one network, finish a packet before starting the next.
        eject: `ready[vn]` allows a flit of that network in the *next* cycle, which must be taken.
        east_in, east_out, ...: Links. A sender starts with `depth` credits for each network and
            regains one in each cycle that `credit[vn]` is high. Tie unused inputs to zero.
        occupancy: Flits of network 1 that neighbours hold or that are on their way there.
        dropped: The flit injected in the cycle before had no destination left to serve.
        filtered: The bloom filter spared that flit a lookup in the tag table.
    """

    x: Signal
    y: Signal
    inject: LocalPort
    eject: LocalPort
    occupancy: Signal
    dropped: Signal
    filtered: Signal

    def __init__(self, params: MeshParams) -> None:
        self.params = params
        super().__init__(
            grid_ports(params)
            | {
                "inject": In(local_port(params)),
                "eject": Out(local_port(params)),
                "occupancy": Out(range(4 * params.depth + 1)),
                "dropped": Out(1),
                "filtered": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        position = Position(m, self.params.mesh, self.x, self.y)
        buffers = [InputBuffer(self.params) for _ in PORTS]
        arbiters = [Arbiter(len(feeders)) for feeders in FEEDERS]
        for port, (name, buffer) in enumerate(zip(PORT_NAMES, buffers, strict=True)):
            m.submodules[f"{name}_buffer"] = buffer
            m.submodules[f"{name}_arbiter"] = arbiters[port]
            if port == LOCAL:
                self._inject(m, buffer)
            else:
                incoming = link_in(self, port)
                m.d.comb += [buffer.write.eq(incoming.valid), buffer.flit.eq(incoming.flit)]
                m.d.sync += incoming.credit.eq(buffer.freed)
            m.d.comb += buffer.route.eq(position.route(m, port, buffer.flit.dests))

        self._count_credits(m, arbiters)
        for port in PORTS:
            self._request(m, port, buffers[port], arbiters)
        for port, arbiter in enumerate(arbiters):
            outgoing = self.eject if port == LOCAL else link_out(self, port)
            fronts = [buffers[i].front.as_value() for i in FEEDERS[port]]
            sends = named(m, f"{PORT_NAMES[port]}_sends", arbiter.sends.any())
            m.d.sync += outgoing.valid.eq(sends)
            grant = named(m, f"{PORT_NAMES[port]}_grant", arbiter.grants[0] | arbiter.grants[1])
            m.d.sync += outgoing.flit.eq(granted(m, PORT_NAMES[port], grant, sends, fronts))
        return m

    def _inject(self, m: Module, buffer: InputBuffer) -> None:
        """One register stage, in which the flit is checked for duplicates."""
        offer = self.inject.flit
        taken = named(m, "taken", self.inject.valid & self.inject.ready.bit_select(offer.vn, 1))
        staged = Signal()
        stage = Signal.like(offer, name="stage", reset_less=True)
        m.d.sync += [staged.eq(taken), stage.eq(offer)]
        for vn, count in enumerate(buffer.counts):
            last_place = (count == self.params.depth - 1) & staged & (stage.vn == vn)
            last_place = named(m, f"vn{vn}_last_place_staged", last_place)
            m.d.comb += self.inject.ready[vn].eq((count != self.params.depth) & ~last_place)

        in_packet = Signal(VNS)
        for vn in range(VNS):
            with m.If(taken & (offer.vn == vn)):
                m.d.sync += in_packet[vn].eq(~offer.tail)
        single = named(m, "single", offer.tail & ~in_packet.bit_select(offer.vn, 1))
        with m.If(taken & ~single):
            one_dest = offer.dests.any() & ((offer.dests & (offer.dests - 1)[:-1]) == 0)
            m.d.sync += Assert(one_dest, "a packet of several flits needs exactly one destination")

        m.d.comb += buffer.flit.eq(stage)
        if self.params.dedup:
            m.submodules.dedup = dedup = Dedup(self.params)
            m.d.comb += [
                dedup.check.eq(taken & single & offer.dedup),
                dedup.tag.eq(offer.tag),
                dedup.dests.eq(offer.dests),
                buffer.flit.dests.eq(dedup.fresh),
                self.filtered.eq(dedup.filtered),
            ]
        wanted = named(m, "wanted", buffer.flit.dests.any())
        if self.params.dedup:
            m.d.comb += [buffer.write.eq(staged), buffer.drop.eq(~wanted)]
        else:
            m.d.comb += buffer.write.eq(staged & wanted)
        m.d.comb += self.dropped.eq(staged & ~wanted)

    def _count_credits(self, m: Module, arbiters: list[Arbiter]) -> None:
        depth = self.params.depth
        m.d.comb += arbiters[LOCAL].room.eq(-1)  # `eject.ready` is not known a cycle ahead.
        away = []
        for port in PORTS[1:]:
            name, arbiter = PORT_NAMES[port], arbiters[port]
            for vn in range(VNS):
                spent = Signal(range(depth + 1), name=f"{name}_vn{vn}_spent")
                back = link_out(self, port).credit[vn]
                send = arbiter.sends[vn]
                count_up_or_down(m, spent, send, back)
                full = named(
                    m, f"{name}_vn{vn}_full", Mux(send, spent == depth - 1, spent == depth)
                )
                m.d.comb += arbiter.room[vn].eq(back | ~full)
                with m.If(back):
                    m.d.sync += Assert(spent != 0, "a credit came back with no flit outstanding")
                if vn == 1:
                    away.append(spent)
        m.d.comb += self.occupancy.eq((away[0] + away[1]) + (away[2] + away[3]))

    def _request(self, m: Module, port: int, buffer: InputBuffer, arbiters: list[Arbiter]) -> None:
        """Pick one of the input's two queues, since they share a read port, and ask for every
        output that its head needs and could have."""
        name = PORT_NAMES[port]
        places = {output: FEEDERS[output].index(port) for output in TURNS[port]}

        def per_output(vectors: list[Signal]) -> Value:
            """This input's bit of each arbiter's vector; zero where XY routing has no turn."""
            return Cat(vectors[o][places[o]] if o in places else Const(0) for o in PORTS)

        possible = []
        for vn, head in enumerate(buffer.heads):
            is_open = [*per_output([arbiter.open[vn] for arbiter in arbiters])]
            is_open[LOCAL] &= self.eject.ready[vn]
            outputs = named(m, f"{name}_vn{vn}_open_outputs", Cat(is_open))
            possible.append(named(m, f"{name}_vn{vn}_possible", head.outputs & outputs))
        can0, can1 = (named(m, f"{name}_vn{vn}_can_go", possible[vn].any()) for vn in range(VNS))
        vn1_first = Signal(name=f"{name}_vn1_first")
        m.d.comb += buffer.vn.eq(can1 & (vn1_first | ~can0))
        served = [
            named(
                m, f"{name}_vn{vn}_served", per_output([arbiter.grants[vn] for arbiter in arbiters])
            )
            for vn in range(VNS)
        ]
        m.d.comb += [pin.eq(outputs) for pin, outputs in zip(buffer.served, served, strict=True)]
        with m.If(Cat(served).any()):
            m.d.sync += vn1_first.eq(~buffer.vn)
        yields = (
            named(m, f"{name}_vn0_yields", can1 & vn1_first),
            named(m, f"{name}_vn1_yields", can0 & ~vn1_first),
        )
        for output, i in places.items():
            for vn, head in enumerate(buffer.heads):
                m.d.comb += arbiters[output].requests[vn][i].eq(possible[vn][output] & ~yields[vn])
                m.d.comb += arbiters[output].tails[vn][i].eq(head.tail)
