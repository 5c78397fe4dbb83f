"""The router, between any neighbours that keep to the link protocol.

The monitor keeps its own account of credits, queues and locks. Its properties look inside only
at the stage between `inject` and its buffer, and to learn which queue a leaving flit came from.
"""

from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Const, Signal, Value

from kvloom.hw.layouts import layout
from kvloom.sim.proofs.allocation import Allocation
from kvloom.sim.proofs.monitor import Monitor, any_of, implies
from kvloom.sim.proofs.queue import Queue
from kvloom.sim.proofs.routing import PORTS, Routing, is_xy_turn
from kvloom.spec.errors import InputError
from kvloom.spec.noc import LOCAL, PORT_NAMES, VNS, MeshParams


def watch_router(monitor: Monitor, params: MeshParams) -> None:
    if params.mesh.nodes == 1:
        raise InputError("a 1x1 mesh uses no link, so its router's proofs say nothing; try 2x1")
    router = _Router(monitor, params)
    router.local_input()
    for port in PORTS[1:]:
        router.link_input(port)
    allocation = Allocation(monitor, router.queues)
    for output in PORTS:
        allocation.output(output, router.output(output))
    for port in PORTS:
        allocation.input(port)
    allocation.cover()
    router.cover()


class _Router:
    def __init__(self, monitor: Monitor, params: MeshParams) -> None:
        self.monitor, self.m, self.params, self.depth = monitor, monitor.m, params, params.depth
        self.flit = layout(params.flit_fields)
        self.routing = Routing(monitor, params.mesh)
        # The proof covers every value of this flit, and so every flit.
        self.watched = monitor.constant(self.flit.size)
        self.queues: dict[tuple[int, int], Queue] = {}
        self.spent: list[Value] = []
        self.credits = monitor.claim(
            "credits",
            "No flit is sent without a credit, no buffer overflows, and each flit that leaves "
            "a buffer returns exactly one credit.",
        )
        self.injection = monitor.claim(
            "injection",
            "An injected flit is queued unchanged, less only the destinations that duplicate "
            "suppression takes from a single flit that asks for it.",
        )
        self.delivery = monitor.claim(
            "delivery",
            "Each flit leaves unchanged and in order, once by each output that it needs, and "
            "nothing else leaves.",
        )
        self.turns = monitor.claim(
            "xy-turns", "A flit makes only XY turns, each the next hop to one of its destinations."
        )

    def local_input(self) -> None:
        monitor, (valid, offer) = self.monitor, self._link("inject")
        ready = monitor.net("inject_ready")
        taken = monitor.wire(valid & ready.bit_select(offer.vn, 1))
        in_packet = Signal(VNS)
        with self.m.If(taken):
            self.m.d.sync += in_packet.bit_select(offer.vn, 1).eq(~offer.tail)
        single = offer.tail & ~in_packet.bit_select(offer.vn, 1)
        one_dest = any_of(offer.dests == 1 << tile for tile in range(len(offer.dests)))
        monitor.assume(implies(taken & ~single, one_dest))
        monitor.lemma(monitor.net("in_packet") == in_packet)

        staged, stage = monitor.previous(taken), monitor.previous(offer)
        flit: Any = Signal(self.flit)
        self.m.d.comb += flit.eq(stage)
        if self.params.dedup:
            check = taken & single & offer.dedup
            with self.m.If(monitor.previous(check)):
                self.m.d.comb += flit.dests.eq(stage.dests & monitor.net("dedup.fresh"))
            looked_up = Cat(monitor.net("dedup.tag"), monitor.net("dedup.dests"))
            self.injection.holds(
                monitor.net("dedup.check") == check,
                implies(check, looked_up == Cat(offer.tag, offer.dests)),
            )
            self.injection.cover(staged & flit.dests.any() & (flit.dests != stage.dests))
        write = monitor.wire(staged & flit.dests.any())
        drop = monitor.net("local_buffer.drop") if self.params.dedup else Const(0)
        self.injection.holds(
            monitor.net("local_buffer.write") & ~drop == write,
            implies(staged, monitor.net("local_buffer.flit") == flit.as_value()),
            monitor.net("dropped") == staged & ~write,
        )
        self.injection.cover(write)
        self._enqueue(LOCAL, write, flit)
        for vn in range(VNS):
            held = self.queues[LOCAL, vn].count + (staged & (stage.vn == vn))
            self.credits.holds(ready[vn] == (held < self.depth))
            monitor.lemma(held <= self.depth)  # So even a duplicate is written to a free place.
            monitor.lemma(held <= self.depth)

    def link_input(self, port: int) -> None:
        monitor, name = self.monitor, f"{PORT_NAMES[port]}_in"
        self._enqueue(port, *self._link(name))
        for vn, credit in enumerate(monitor.net(f"{name}_credit")):
            queue = self.queues[port, vn]
            owed = self._unreturned(queue.push, credit)
            monitor.assume(implies(queue.push, owed < self.depth))
            self.credits.holds(credit == monitor.previous(queue.pop), owed == queue.count + credit)
            monitor.lemma(owed <= self.depth)

    def output(self, output: int) -> Value:
        """Check what leaves, and return a bit for each network that may send."""
        monitor, side = self.monitor, PORT_NAMES[output]
        valid, flit = self._link("eject" if output == LOCAL else f"{side}_out")
        served = monitor.wire(Cat(queue.served[output] for queue in self.queues.values()))

        def of_the_flit_on_the_link(bits: Iterable[Any]) -> Value:
            return monitor.previous(any_of(served & Cat(bits)))

        watched = of_the_flit_on_the_link(queue.head.watched for queue in self.queues.values())
        self.delivery.holds(
            served & (served - 1) == 0,
            valid == monitor.previous(served.any()),
            implies(watched, flit.as_value() == self.watched),
        )
        sent = [of_the_flit_on_the_link(n == vn for _, n in self.queues) for vn in range(VNS)]
        if output == LOCAL:
            ready = monitor.net("eject_ready")
            self.credits.holds(Cat(sent) & ~monitor.previous(ready) == 0)
            self.delivery.cover(watched)
            return ready

        room = []
        for vn, credit in enumerate(monitor.net(f"{side}_out_credit")):
            owed = self._unreturned(sent[vn], credit)
            monitor.assume(implies(credit, owed != 0))
            spent = monitor.wire(owed + sent[vn])
            self.credits.holds(spent <= self.depth)
            monitor.lemma(monitor.net(f"{side}_vn{vn}_spent") == spent)
            self.spent.append(spent)
            room.append(spent < self.depth)
        return monitor.wire(Cat(room))

    def cover(self) -> None:
        queues = self.queues
        self.credits.cover(
            any_of(queue.count == self.depth for queue in queues.values()),
            any_of(spent == self.depth for spent in self.spent),
        )
        # A multicast flit whose branches leave in different cycles.
        self.delivery.cover(any_of(q.pop & q.head.watched & q.done.any() for q in queues.values()))
        self.turns.cover(any_of(q.served.any() for (port, _), q in queues.items() if port != LOCAL))

    def _link(self, name: str) -> tuple[Value, Any]:
        return self.monitor.net(f"{name}_valid"), self.monitor.net(f"{name}_flit", self.flit)

    def _enqueue(self, port: int, valid: Value, flit: Any) -> None:
        monitor, buffer = self.monitor, f"{PORT_NAMES[port]}_buffer"
        route = self.routing.outputs(port, flit.dests)
        if port != LOCAL:
            monitor.assume(implies(valid, route))
        entry = monitor.wire(Cat(route, flit.tail, flit.as_value() == self.watched))
        legal = sum(is_xy_turn(port, output) << output for output in PORTS)
        for vn in range(VNS):
            push = monitor.wire(valid & (flit.vn == vn))
            queue = Queue(monitor, self.depth, push, entry, monitor.net(f"{buffer}.served_{vn}"))
            queue.relate(monitor, buffer, vn, self.watched, legal)
            self.queues[port, vn] = queue
            self.credits.holds(implies(push, queue.count < self.depth))
            self.delivery.holds(queue.served & ~queue.needs == 0)
            self.turns.holds(queue.served & ~(queue.head.route & legal) == 0)

    def _unreturned(self, sent: Value, credit: Value) -> Signal:
        """The flits that have crossed a link, less the credits that have come back."""
        count = Signal(range(self.depth + 2))
        self.m.d.sync += count.eq(count + sent - credit)
        return count
